"""Seeded, typed programs, which must give what Python and TorchScript's interpreter give."""

import copy
import random
import textwrap
import typing

import modelrun
import pytest
import torch
from exporting import assert_same
from scripting import archive_of

INT, FLOAT, BOOL, TENSOR = "int", "float", "bool", "Tensor"
INTS, MAYBE, PAIR, TABLE = "List[int]", "Optional[int]", "Tuple[int, Tensor]", "Dict[str, float]"
RESULT = f"Tuple[{INT}, {FLOAT}, {BOOL}, {TENSOR}, {INTS}, {MAYBE}, {PAIR}, {TABLE}]"
PARAMETERS = {"n": INT, "f": FLOAT, "b": BOOL, "x": TENSOR, "items": INTS, "m": MAYBE, "p": PAIR, "d": TABLE}

# A field names the type of an operand, and with a capital, a variable of that type. Values stay small and finite.
FORMS = {
    INT: [
        "({i} + {i})",
        "({i} - {i})",
        "(({i} * {i}) % 97)",
        "({i} // ({i} % 5 + 1))",
        "({i} & {i})",
        "(-{I})",
        "min({i}, {i})",
        "abs({i})",
        "int({b})",
        "len({l})",
        "{L}[{i} % 2 - 1]",
        "{P}[0]",
        "{t}.size(0)",
        "({M} if {M} is not None else {i})",
    ],
    FLOAT: [
        "({f} + {i})",
        "({i} - {f})",
        "(({f} * {f}) % 7.5)",
        "({i} / 4)",
        "max({f}, {f})",
        "float({i})",
        '{D}["a"]',
        '{D}.get("b", {f})',
        "float({t}[0])",
    ],
    BOOL: [
        "({i} < {f})",
        "({i} == {i})",
        "({f} >= {f})",
        "({b} and {b})",
        "({b} or {b})",
        "(not {b})",
        "({M} is None)",
        "({M} is not None and {M} > {i})",
        "bool({t}[1] > {i})",
    ],
    TENSOR: [
        "({t} + {t})",
        "({t} * {f}).clamp(-8, 8)",
        "({t} - {i})",
        "torch.add({t}, {t}, alpha={i} % 3)",
        "torch.where({t} > {f}, {t}, {t})",
        "torch.roll({t}, [{i}])",
        "torch.full([3], {f}, dtype=7)",
        "torch.sort({t}, 0, {b})[0]",
        "{P}[1]",
    ],
    INTS: ["[{i}, {i}]", "list({L})"],
    MAYBE: ["(None if {b} else {i})"],
    PAIR: ["({i}, {t})"],
    TABLE: ['{{"a": {f}}}', '{{"b": {f}, "a": {f}}}'],
}
FIELDS = dict(zip("ifbtlmpd", FORMS, strict=True))


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def variable(self, kind, scope):
        return self.random.choice([name for name, its in scope.items() if its == kind])

    def expression(self, kind, scope, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            literal = {INT: str(self.random.randrange(9)), FLOAT: str(self.random.randrange(16) / 4)}.get(kind)
            return literal if literal and self.random.random() < 0.3 else self.variable(kind, scope)
        if kind != MAYBE and self.random.random() < 0.1:
            parts = [self.expression(each, scope, depth - 1) for each in (kind, BOOL, kind)]
            return "({} if {} else {})".format(*parts)
        return self.fill(self.random.choice(FORMS[kind]), scope, depth - 1)

    def fill(self, form, scope, depth=2):
        writer = self
        variables = {field.upper(): self.variable(kind, scope) for field, kind in FIELDS.items()}

        class Fields(dict):
            def __missing__(self, field):
                return writer.expression(FIELDS[field], scope, depth)

        return form.format_map(Fields(variables))

    def result(self, scope):
        return f"return ({', '.join(self.variable(kind, scope) for kind in FORMS)})"

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def block(self, scope, depth, in_loop):
        scope = dict(scope)
        lines = [self.statement(scope, depth, in_loop) for _ in range(self.random.randint(1, 4))]
        return textwrap.indent("\n".join(lines), "  ")

    def statement(self, scope, depth, in_loop):
        choice = self.random.randrange(11 if depth else 6)
        # PyTorch forgets that a name is optional once an int is assigned to it, so those stay as they are.
        kind = self.random.choice([each for each in FORMS if each != MAYBE])
        if choice < 3:
            name = self.random.choice([name for name in scope if scope[name] == kind and name[0] != "k"])
            return f"{name} = {self.expression(kind, scope)}"
        if choice == 3:
            line = f"{(name := self.fresh())} = {self.expression(kind, scope)}"
            scope[name] = kind
            return line
        if choice == 4:
            forms = ["{L}.append({i})", "{L}[0] = {i}", '{D}["b"] = {f}', "{T}.add_({i} % 3)", "n, x = {p}"]
            return self.fill(self.random.choice(forms), scope)
        condition = self.expression(BOOL, scope)
        if choice == 5:
            return f"if {condition}:\n  {self.random.choice([self.result(scope), *['break', 'continue'] * in_loop])}"
        if choice < 8:
            branches = [self.block(scope, depth - 1, in_loop) for _ in range(2)]
            return f"if {condition}:\n{branches[0]}" + f"\nelse:\n{branches[1]}" * (choice == 7)
        counter = f"k{self.fresh()}"
        if choice == 8:
            head = f"{counter} = 0\nwhile {counter} < 3 and {condition}:\n  {counter} = {counter} + 1"
        else:
            turns = self.random.choice(["range({i} % 4)", "range(5, {i} % 4, -2)", "[{i}, {i}]"])
            head = f"for {counter} in {self.fill(turns, scope)}:"
        return f"{head}\n{self.block(scope | {counter: INT}, depth - 1, True)}"

    def function(self):
        parameters = ", ".join(f"{name}: {kind}" for name, kind in PARAMETERS.items())
        body = "\n".join(self.block(PARAMETERS, 3, False) for _ in range(2))
        return f"def forward({parameters}) -> {RESULT}:\n{body}\n  {self.result(PARAMETERS)}\n"

    def arguments(self):
        n, m = (self.random.randrange(-6, 7) for _ in range(2))
        x, y = torch.tensor([[self.random.randrange(-8, 8) / 2 for _ in range(3)] for _ in range(2)]).double()
        return n, m / 2, n % 2 == 0, x.clone(), [m, n], m if m > 0 else None, (m, y.clone()), {"a": n / 4}


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_generated_programs(first):
    for seed in range(first, first + 20):
        writer = Writer(seed)
        source = writer.function()
        python = {"torch": torch, "Tensor": torch.Tensor, **vars(typing)}
        exec(source.replace("dtype=7", "dtype=torch.float64"), python)
        scripted = torch.jit.CompilationUnit(source).forward
        # PyTorch saves a program with its exits and refinements worked out. The source itself still has them.
        as_written = archive_of(source.replace("forward(", "forward(self, "))
        files = [scripted.save_to_buffer(), as_written]
        modules = [modelrun.load(file, optimize=optimize) for file in files for optimize in (True, False)]
        for arguments in [writer.arguments() for _ in range(3)]:
            expected = python["forward"](*copy.deepcopy(arguments))
            with torch.jit.optimized_execution(False):
                assert_same(scripted(*copy.deepcopy(arguments)), expected)
            for module in modules:
                try:
                    assert_same(module(*copy.deepcopy(arguments)), expected)
                except (AssertionError, modelrun.Error) as error:
                    error.add_note(f"seed {seed}, arguments {arguments}:\n{source}")
                    raise
