"""A method's arguments: their declaration, and checks of everything that export assumed about them."""

import ast
import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._pytree import TreeSpec
from torch.utils._sympy.printers import PythonPrinter

from modelrun._native import Error
from modelrun.converter import reporting
from modelrun.converter.builder import InputRule, SizeRule, SizeSymbol
from modelrun.converter.check.reference import example_leaves
from modelrun.converter.export import scalars
from modelrun.converter.export.arguments import type_of_example
from modelrun.converter.export.source import Source
from modelrun.converter.graph_text import GraphText, Variable, is_literal, literal
from modelrun.converter.nesting import Container
from modelrun.converter.tensors import dtype_name

_LARGEST_SIZE = 2**63 - 1


@dataclasses.dataclass
class Argument:
    name: str
    spec: TreeSpec
    # What tracing saw for each leaf of `spec`.
    examples: list[Any]
    # Where its leaves start among those of all the arguments, in export's order.
    first_leaf: int
    keyword_only: bool = False
    has_default: bool = False


@dataclasses.dataclass
class Leaf:
    # As the caller would write it: "batch['image']".
    label: str
    value: Any
    sizes: list[SizeRule]


def _traced_leaves(program: ExportedProgram) -> list[Any]:
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    leaves = [
        spec.arg.value if isinstance(spec.arg, ConstantArgument) else node.meta["val"]
        for node, spec in nodes
        if spec.kind == InputKind.USER_INPUT
    ]
    return [int(leaf) if isinstance(leaf, torch.SymInt) and leaf.node.expr.is_number else leaf for leaf in leaves]


def _arguments_of(program: ExportedProgram, eager: inspect.Signature | None) -> list[Argument]:
    """In the order in which a caller may pass them."""
    positional, keywords = program.call_spec.in_spec.children()
    names = program.module_call_graph[0].signature.forward_arg_names or []
    count = positional.num_children
    names = [names[index] if index < len(names) else f"arg_{index}" for index in range(count)] + list(keywords.context)
    leaves = _traced_leaves(program)
    found, first = [], 0
    for name, spec in zip(names, [*positional.children(), *keywords.children()], strict=True):
        found.append(Argument(name, spec, leaves[first : first + spec.num_leaves], first))
        first += spec.num_leaves

    # A keyword may be passed by position only where that position is known to be eager's.
    parameters = dict(eager.parameters) if eager else {}
    positions = {
        name: index for index, (name, each) in enumerate(parameters.items()) if each.kind == each.POSITIONAL_OR_KEYWORD
    }
    found[count:] = sorted(found[count:], key=lambda argument: positions.get(argument.name, len(parameters)))
    for index, argument in enumerate(found):
        position = positions.get(argument.name) if eager or len(found) > count + 1 else index
        argument.keyword_only = index >= count and (position != index or (index > 0 and found[index - 1].keyword_only))
        if argument.spec.is_leaf() and is_literal(traced := argument.examples[0]):
            default = parameters[argument.name].default if argument.name in parameters else None
            argument.has_default = type(default) is type(traced) and default == traced
    return found


def _type_of(spec: TreeSpec, examples: Iterator[Any]) -> str:
    if spec.is_leaf():
        return type_of_example(next(examples))
    container = Container.of(spec)
    return container.type_text([_type_of(child, examples) for child in container.children])


def describe_sizes(sizes: dict[str, int]) -> str:
    return " and ".join(f"{name} is {value}" for name, value in sizes.items())


def _limit(bound: sympy.Expr, default: int) -> int:
    return min(int(bound), _LARGEST_SIZE) if isinstance(bound, sympy.Integer) else default


class Inputs:
    """Declares a graph's parameters, after `self`, and takes them apart."""

    def __init__(self, graph: GraphText, source: Source) -> None:
        program = source.program
        eager = None if source.module is None else inspect.signature(getattr(source.module, source.method))
        self.declarations: list[str] = []
        self.symbols: list[SizeSymbol] = []
        self.rules: list[InputRule] = []
        # For each of export's symbols that is a whole size, that size in a caller's words.
        self.symbol_names: dict[str, str] = {}
        self.arguments = _arguments_of(program, eager)
        self._graph = graph
        self._program = program
        self._source = source
        # Where each symbol can be read: a leaf, its dimension unless it is an int, and the rule for that.
        self._symbol_places: dict[str, tuple[Leaf, int | None, SizeRule]] = {}
        self._symbol_indices: dict[sympy.Expr, int] = {}
        self._leaves: dict[int, Leaf] = {}
        # The leaves and sizes that export's conditions speak of, by their spelling there.
        self._sources: dict[str, tuple[Leaf, int | None]] = {}
        # Sizes that depend on symbols in a way that no SizeRule can state.
        self._computed_sizes: list[tuple[str, sympy.Expr]] = []
        for index, argument in enumerate(self.arguments, start=1):
            self._declare(index, argument)
        self._apply_known_limits()
        self._check_conditions()
        self._check_repeated_examples()

    @property
    def leaves(self) -> list[Leaf]:
        """In export's order."""
        return [self._leaves[index] for index in range(len(self._leaves))]

    def _declare(self, index: int, argument: Argument) -> None:
        type_ = _type_of(argument.spec, iter(argument.examples))
        if argument.keyword_only and "*" not in self.declarations:
            self.declarations.append("*")
        default = f"={literal(argument.examples[0])}" if argument.has_default else ""
        self.declarations.append(f"{type_} {argument.name}{default}")

        name = argument.name
        stem, _, number = name.rpartition("_")
        spellings = [f"L[{name!r}]", f"L['kwargs'][{name!r}]"] + [f"L[{stem!r}][{number}]"] * number.isdecimal()
        parameter = self._graph.parameter(type_, name)
        leaves = self._unpack(parameter, argument.spec, argument.examples, InputRule("length", index), spellings)
        for position, (value, example, rule, spelled) in enumerate(leaves, start=argument.first_leaf):
            label = name + "".join(f"[{key!r}]" for key in rule.path)
            self._leaves[position] = Leaf(label, value, [])
            self._constrain(self._leaves[position], example, rule, [*spelled, f"L['flat_args'][{position}]"])

    def _unpack(
        self, value: Variable, spec: TreeSpec, examples: list[Any], place: InputRule, spellings: list[str]
    ) -> Iterator[tuple[Variable, Any, InputRule, list[str]]]:
        if spec.is_leaf():
            yield value, examples[0], place, spellings
            return
        container = Container.of(spec)
        self.rules.append(dataclasses.replace(place, sizes=[SizeRule(None, 1, len(container.children))]))
        remaining = iter(examples)
        shares = [[next(remaining) for _ in range(child.num_leaves)] for child in container.children]
        types = [_type_of(child, iter(share)) for child, share in zip(container.children, shares, strict=True)]
        self._graph.name_hint = value.name
        if container.kind == "tuple":
            items = self._graph.node("prim::TupleUnpack", [value], types)
        else:
            items = [
                self._graph.call("aten::__getitem__", [value, key], container.item_type(types))
                for key in container.keys
            ]
        for index, (item, key) in enumerate(zip(items, container.keys, strict=True)):
            if item.type != types[index]:
                item = self._graph.call("prim::unchecked_cast", [item], types[index])
            field = container.fields[index] if container.fields else key
            steps = [f"[{key!r}]"] + ([f".{field}", f"[{field!r}]"] if isinstance(field, str) else [])
            spelled = list(dict.fromkeys(spelling + step for spelling in spellings for step in steps))
            inner = dataclasses.replace(place, path=(*place.path, key))
            yield from self._unpack(item, container.children[index], shares[index], inner, spelled)

    def _constrain(self, leaf: Leaf, example: Any, place: InputRule, spellings: list[str]) -> None:
        leaf.value.example = example
        self._sources |= dict.fromkeys(spellings, (leaf, None))
        if isinstance(example, torch.Tensor):
            if example.layout != torch.strided:
                raise Error(f"The argument {leaf.label} is {example.layout}, and modelrun has only dense tensors")
            for dim, size in enumerate(example.shape):
                sources = [f"{spelling}.size()[{dim}]" for spelling in spellings]
                self._sources |= dict.fromkeys(sources, (leaf, dim))
                leaf.sizes.append(self._size_rule(size, sources[0], f"{leaf.label}.shape[{dim}]", smallest=0))
            self.rules.append(
                dataclasses.replace(place, kind="tensor", dtype=dtype_name(example.dtype), sizes=leaf.sizes)
            )
        elif isinstance(example, torch.SymInt):
            leaf.sizes.append(self._size_rule(example, spellings[0], leaf.label, smallest=-_LARGEST_SIZE))
            self.rules.append(dataclasses.replace(place, kind="integer", sizes=leaf.sizes))
        elif is_literal(example):
            self.rules.append(dataclasses.replace(place, kind="constant", constant=example))

    def _size_rule(self, size: int | torch.SymInt, source: str, label: str, smallest: int) -> SizeRule:
        expression = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
        if expression.is_number:
            return SizeRule(None, 1, int(expression))
        offset, term = expression.as_coeff_Add()
        scale, symbol = term.as_coeff_Mul()
        if not (symbol.is_Symbol and scale.is_Integer and offset.is_Integer and scale > 0):
            self._computed_sizes.append((source, expression))
            symbol, scale, offset = expression, 1, 0
        if expression.is_Symbol:
            self.symbol_names.setdefault(str(symbol), label)
            self._sources.setdefault(str(symbol), self._sources[source])
        if symbol not in self._symbol_indices:
            self._symbol_indices[symbol] = len(self.symbols)
            name = self._name_of(symbol, size) or (label if expression == symbol else f"n{len(self.symbols)}")
            bounds = self._program.range_constraints.get(symbol)
            minimum = _limit(bounds.lower, smallest) if bounds else smallest
            maximum = _limit(bounds.upper, _LARGEST_SIZE) if bounds else _LARGEST_SIZE
            # Export gives a size with no declared range a minimum of 2, but means it to take 0 and 1 too. Where the
            # declaration is not at hand, a name or a maximum shows that there was one.
            was_declared = self._name_of(symbol, size) or (self._source.module is None and maximum < _LARGEST_SIZE)
            if minimum == 2 and smallest == 0 and not was_declared:
                minimum = 0
            self.symbols.append(SizeSymbol(name, minimum, maximum))
        return SizeRule(self._symbol_indices[symbol], int(scale), int(offset))

    def _name_of(self, symbol: sympy.Expr, size: torch.SymInt) -> str | None:
        """The name of the user's `Dim`, which only a program that has not been saved remembers."""
        environment = size.node.shape_env
        names = (
            environment.source_name_to_debug_name.get(each.name) for each in environment.var_to_sources.get(symbol, ())
        )
        taken = {each.name for each in self.symbols}
        return next((name for name in names if name and name.isidentifier() and name not in taken), None)

    def _apply_known_limits(self) -> None:
        """Those that the user declared, and those that the check found."""
        for position, leaf in enumerate(self.leaves):
            for dim, rule in enumerate(leaf.sizes):
                if rule.symbol is None:
                    continue
                place = (leaf, dim if leaf.value.type == "Tensor" else None, rule)
                self._symbol_places.setdefault(self.symbols[rule.symbol].name, place)
                if (rule.scale, rule.offset) == (1, 0) and (position, dim) in self._source.declared_minimums:
                    self._raise_minimum(rule.symbol, self._source.declared_minimums[position, dim])
        names = [symbol.name for symbol in self.symbols]
        for sizes in self._source.unsafe_sizes:
            if len(sizes) == 1:
                ((name, value),) = sizes.items()
                self._raise_minimum(names.index(name), value + 1)
                continue
            differences = []
            for name, value in sizes.items():
                leaf, at, rule = self._symbol_places[name]
                size = leaf.value if at is None else self._graph.call("aten::size.int", [leaf.value, at], "int")
                differences.append(scalars.apply(self._graph, "ne", [size, rule.scale * value + rule.offset]))
            labels = " and ".join(dict.fromkeys(f"'{self._symbol_places[name][0].label}'" for name in sizes))
            self._graph.require(
                scalars.apply(self._graph, "or", differences),
                f"The model acts differently when {describe_sizes(sizes)}, as in {labels}, which export left out",
            )

    def _raise_minimum(self, index: int, minimum: int) -> None:
        self.symbols[index] = self.symbols[index]._replace(minimum=max(minimum, self.symbols[index].minimum))

    def require_traced_layouts(self, written: set[str]) -> None:
        """Export drops a copy that the example did not need, and with it what kept a write from the caller's tensor."""
        for leaf in self.leaves:
            example = leaf.value.example
            if leaf.value.name not in written or not isinstance(example, torch.Tensor):
                continue
            order = list(range(example.dim())) if example.is_contiguous() else list(example.dim_order())
            if not example.permute(order).is_contiguous():
                continue
            permuted = self._graph.call("aten::permute", [leaf.value, self._graph.constant(order, "int[]")], "Tensor")
            self._graph.require(
                self._graph.call("aten::is_contiguous", [permuted], "bool"),
                f"The model writes to the argument {leaf.label}, which must therefore lie in memory as export's "
                "example did" + (": pass a contiguous array" if order == sorted(order) else ""),
            )

    def _check_conditions(self) -> None:
        conditions = list(self._program._guards_code)
        for source, expression in self._computed_sizes:
            if all(str(symbol) in self._sources for symbol in expression.free_symbols):
                conditions.append(f"{source} == ({PythonPrinter().doprint(expression)})")
        self._graph.name_hint = "condition"
        for condition in dict.fromkeys(conditions):
            # Any layout will do at run time.
            if ".stride()" not in condition and ".storage_offset()" not in condition:
                self._check(ast.parse(condition, mode="eval").body)

    def _check_repeated_examples(self) -> None:
        """Given one tensor for two arguments, export reads the last of them for both."""
        examples = example_leaves(self._program) or []
        last = {id(example): leaf for example, leaf in zip(examples, self.leaves, strict=False)}
        for example, leaf in zip(examples, self.leaves, strict=False):
            if isinstance(example, torch.Tensor) and (twin := last[id(example)]) is not leaf:
                message = f"Export was given the same tensor for {leaf.label} and {twin.label}, so they must be equal"
                reporting.warn(message)
                self._graph.require(self._graph.call("aten::equal", [leaf.value, twin.value], "bool"), message)

    def _check(self, condition: ast.expr) -> None:
        involved: dict[str, Any] = {}
        wording = ast.unparse(condition)

        def look_up(expression: ast.expr) -> Any:
            nonlocal wording
            spelling = ast.unparse(expression)
            if spelling not in self._sources:
                return None
            leaf, dim = self._sources[spelling]
            label = leaf.label if dim is None else f"{leaf.label}.shape[{dim}]"
            wording = wording.replace(spelling, label)
            if label not in involved:
                involved[label] = (
                    leaf.value if dim is None else self._graph.call("aten::size.int", [leaf.value, dim], "int")
                )
            return involved[label]

        try:
            holds = scalars.evaluate(self._graph, condition, look_up)
        except scalars.UnknownFunction as error:
            raise Error(f"The program was exported on a condition that cannot be checked: {wording}") from error
        found = " and ".join(f"{label} is {{}}" for label in involved)
        self._graph.require(
            holds, f"The model was exported for arguments with {wording}, but {found}", *involved.values()
        )
