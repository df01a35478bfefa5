"""Writes a graph in the text syntax of <modelrun/ir.h>."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from modelrun._native import Error

_SCALAR_TYPES = {type(None): "NoneType", bool: "bool", int: "int", float: "float", complex: "complex", str: "str"}
# By the kind that PyTorch's compiler gives them.
SIMPLE_TYPES = {
    "TensorType": "Tensor",
    "IntType": "int",
    "SymIntType": "int",
    "FloatType": "float",
    "BoolType": "bool",
    "SymBoolType": "bool",
    "ComplexType": "complex",
    "NumberType": "Scalar",
    "StringType": "str",
    "DeviceObjType": "Device",
    "NoneType": "NoneType",
}


@dataclasses.dataclass(eq=False)
class Variable:
    name: str
    type: str
    # What tracing saw here: a fake tensor, or a symbolic or plain number.
    example: Any = None
    # The names of the tensors whose memory this may view. Empty if it owns its own.
    views: frozenset[str] = frozenset()
    # The tensor that this is the result of writing in place.
    same_as: "Variable | None" = None

    def __str__(self) -> str:
        return f"%{self.name}"

    def original(self) -> "Variable":
        return self.same_as or self


class Location(NamedTuple):
    scope: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        """For a message, where it follows the name of what went wrong."""
        return (f" in '{self.scope}'" if self.scope else "") + (f" at {self.file}:{self.line}" if self.file else "")


def quote(text: str) -> str:
    return '"' + re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'


def literal(value: Any) -> str:
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, complex):
        return f"{value.real!r}{value.imag:+}j"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(literal, value)) + "]"
    return repr(value)


def type_of(value: Any) -> str:
    """Of a variable or a Python scalar."""
    if isinstance(value, Variable):
        return value.type
    for python_type, name in _SCALAR_TYPES.items():
        if isinstance(value, python_type):
            return name
    raise Error(f"A package cannot hold a value of type '{type(value).__name__}'")


def is_literal(value: Any) -> bool:
    return type(value) in _SCALAR_TYPES


def common_type(types: Sequence[str]) -> str:
    return types[0] if len(set(types)) == 1 else "Any"


def _declare(variables: Sequence[Variable]) -> str:
    return ", ".join(f"{variable} : {variable.type}" for variable in variables)


class GraphText:
    """Nodes are appended in order. Wherever a variable is wanted, a Python scalar becomes a constant."""

    def __init__(self) -> None:
        # Both apply to the nodes that are added from now on.
        self.location = Location()
        self.name_hint = "value"
        self._parameters: list[Variable] = []
        # Constants and attributes come first, where every block can see them.
        self._prologue: list[str] = []
        self._in_prologue: dict[tuple[str, str], Variable] = {}
        self._lines: list[str] = []
        self._name_counts: collections.Counter[str] = collections.Counter()

    def variable(self, type_: str, name: str | None = None) -> Variable:
        base = re.sub(r"\W", "_", name or self.name_hint)
        count = self._name_counts[base]
        self._name_counts[base] += 1
        return Variable(f"{base}.{count}" if count else base, type_)

    def parameter(self, type_: str, name: str) -> Variable:
        self._parameters.append(self.variable(type_, name))
        return self._parameters[-1]

    def constant(self, value: Any, type_: str | None = None) -> Variable:
        attributes = "" if value is None else f"[value={literal(value)}]"
        return self.once(f"prim::Constant{attributes}()", type_ or type_of(value), "constant")

    def attribute(self, owner: Variable, name: str, type_: str) -> Variable:
        return self.once(f"prim::GetAttr[name={quote(name)}]({owner})", type_, name)

    def once(self, expression: str, type_: str, name: str) -> Variable:
        """A value that is the same throughout a call, and depends on nothing that is not."""
        if (expression, type_) not in self._in_prologue:
            result = self._in_prologue[expression, type_] = self.variable(type_, name)
            self._prologue.append(f"{_declare([result])} = {expression}")
        return self._in_prologue[expression, type_]

    def node(self, kind: str, inputs: Sequence[Any], result_types: Sequence[str]) -> list[Variable]:
        results = [self.variable(type_) for type_ in result_types]
        scope, file, line = self.location
        place = (f", scope: {quote(scope)}" if scope else "") + (f" # {quote(file)}:{line}:0" if file else "")
        self._lines.append(f"{_declare(results)} = {kind}({self._operands(inputs)}){place}")
        return results

    def call(self, kind: str, inputs: Sequence[Any], result_type: str) -> Variable:
        return self.node(kind, inputs, [result_type])[0]

    @contextlib.contextmanager
    def nested(self, parameters: Sequence[Variable] = ()) -> Iterator["Block"]:
        """Gathers the nodes that are added meanwhile, for control() to place."""
        block = Block(parameters)
        outer = self._lines, self.location, self.name_hint
        self._lines = block.lines
        try:
            yield block
        finally:
            self._lines, self.location, self.name_hint = outer

    def control(
        self, kind: str, inputs: Sequence[Any], blocks: Sequence["Block"], result_types: Sequence[str]
    ) -> list[Variable]:
        results = self.node(kind, inputs, result_types)
        for index, block in enumerate(blocks):
            self._lines.append(f"  block{index}({_declare(block.parameters)}):")
            self._lines += [f"    {line}" for line in [*block.lines, f"-> ({self._operands(block.results)})"]]
        return results

    def splice(self, block: "Block") -> None:
        """Places a block's nodes in line."""
        self._lines += block.lines

    def reserve(self) -> int:
        """A place in the outermost block, for nodes that are not known yet."""
        return len(self._lines)

    @contextlib.contextmanager
    def inserting(self, place: int) -> Iterator[None]:
        with self.nested() as block:
            self.location = Location()
            yield
        self._lines[place:place] = block.lines

    def require(self, condition: Any, message: str, *details: Variable) -> None:
        """Raises unless `condition` holds. If there are details, each fills a "{}" in the message."""
        if condition is True:
            return
        with self.nested() as failure:
            text = self.call("aten::format", [message, *details], "str") if details else message
            self.node("prim::RaiseException", [text, None], [])
        self.control("prim::If", [condition], [Block(), failure], [])

    def finish(self, result: Any) -> str:
        ending = f"return ({self._operands([result])})"
        body = "".join(f"  {line}\n" for line in [*self._prologue, *self._lines, ending])
        return f"graph({_declare(self._parameters)}):\n{body}"

    def _operands(self, values: Sequence[Any]) -> str:
        return ", ".join(str(value if isinstance(value, Variable) else self.constant(value)) for value in values)


@dataclasses.dataclass
class Block:
    parameters: Sequence[Variable] = ()
    lines: list[str] = dataclasses.field(default_factory=list)
    results: Sequence[Any] = ()
