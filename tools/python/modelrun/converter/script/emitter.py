"""Writes a simplified TorchScript graph as the text of a package's function."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from modelrun import _native
from modelrun.converter.builder import PackageBuilder, source_path
from modelrun.converter.graph_text import quote
from modelrun.converter.script import graphs, operators
from modelrun.converter.script.graphs import Graph, Node, Value
from modelrun.converter.script.signatures import Parameter
from modelrun.converter.script.syntax import JitType, TypeNames, literal
from modelrun.converter.script.values import ValueConverter

_ATTRIBUTES = {"prim::ConstantChunk": ("chunks", "dim"), "prim::TupleSlice": ("beg", "end")}


class Emitter:
    """For one function. `method_names` renames methods, by class and name."""

    def __init__(
        self,
        builder: PackageBuilder,
        types: TypeNames,
        values: ValueConverter,
        method_names: Mapping[tuple[str, str], str],
    ) -> None:
        self._builder = builder
        self._types = types
        self._values = values
        self._method_names = method_names
        self._lines: list[str] = []
        self._names: dict[int, str] = {}
        self._temporaries = itertools.count()
        self._comment = ""

    def function(self, graph: Graph, parameters: Sequence[Parameter]) -> str:
        declared = ", ".join(map(self._parameter, graph.inputs(), parameters))
        self._block(graph)
        return "\n".join([f"graph({declared}):", *self._lines, f"return ({self._uses(graph.outputs())})"])

    def _parameter(self, value: Value, parameter: Parameter) -> str:
        """Returns its declaration, after emitting whatever turns the argument into what the program expects."""
        type_text = self._types.text(value.type())
        if parameter.type_text == type_text:
            return self._declare([value])
        given = self._temporary()
        if value.type().kind() == "EnumType":
            members = self._values.members_by_name(value.type())
            table = self._emit(f"Dict(str, {type_text})", self._constant(lambda: members, value.type()))
            is_name = self._emit("bool", "prim::isinstance[types=[str]]", given)
            self._lines += [f"{self._declare([value])} = prim::If({is_name})", "block0():"]
            member = self._emit(type_text, "aten::__getitem__.Dict", table, given)
            self._lines += [f"-> ({member})", "block1():", f"-> ({given})"]
        else:
            is_absent = self._emit("bool", "aten::__is__", given, self._emit("NoneType", "prim::Constant"))
            default = self._emit(type_text, self._constant(lambda: parameter.computed_default, value.type()))
            self._lines.append(f"{self._declare([value])} = prim::IfThenElse({is_absent}, {default}, {given})")
        return f"{given} : {parameter.type_text}"

    def _temporary(self) -> str:
        # TorchScript's own names never end in a dot and a letter.
        return f"%{next(self._temporaries)}.t"

    def _emit(self, type_text: str, operator: str, *inputs: str) -> str:
        name = self._temporary()
        self._lines.append(f"{name} : {type_text} = {operator}({', '.join(inputs)}){self._comment}")
        return name

    def _declare(self, values: Iterable[Value]) -> str:
        declarations = []
        for value in values:
            name = value.debugName()
            self._names[value.unique()] = f"%{name}" if re.fullmatch(r"\w+(\.\d+)*", name) else self._temporary()
            declarations.append(f"{self._names[value.unique()]} : {self._types.text(value.type())}")
        return ", ".join(declarations)

    def _uses(self, values: Iterable[Value]) -> str:
        return ", ".join(self._names[value.unique()] for value in values)

    def _block(self, block: Graph) -> None:
        for node in block.nodes():
            place = None if node.kind() == "prim::Constant" else graphs.place_of(node)
            self._comment = f" # {quote(source_path(place.file))}:{place.line}:0" if place else ""
            if not self._rewrite(node):
                self._node(node, is_traced=place is not None and place.is_traced)

    def _node(self, node: Node, is_traced: bool) -> None:
        inputs = [self._input(value, node, is_traced) for value in node.inputs()]
        operator = self._operator(node)
        self._lines.append(f"{self._declare(node.outputs())} = {operator}({', '.join(inputs)}){self._comment}")
        for index, block in enumerate(node.blocks()):
            self._lines.append(f"block{index}({self._declare(block.inputs())}):")
            self._block(block)
            self._lines.append(f"-> ({self._uses(block.outputs())})")

    def _input(self, value: Value, user: Node, is_traced: bool) -> str:
        if is_traced and value.node().kind() == "prim::Constant":
            kind = value.type().kind()
            # A trace records the device that it ran on, which stands for the module's.
            if kind == "DeviceObjType":
                return self._emit("Device", "modelrun::device")
            # It also wraps the 2 of `x * 2` in a tensor, which promotes as a number does.
            if kind == "TensorType" and operators.takes_numbers(user) and (number := literal(value.toIValue())):
                return self._emit("Scalar", f"prim::Constant[value={number}]")
        return self._names[value.unique()]

    def _rewrite(self, node: Node) -> bool:
        """Emits the nodes that have no counterpart of their own, and says whether this was one."""
        inputs = [self._names[value.unique()] for value in node.inputs()]
        if (element := graphs.sorted_class(node)) is not None:
            self._sort_objects(node, element, inputs)
        elif node.kind() == "aten::wait":
            self._names[node.output().unique()] = inputs[0]
        elif (number := _unwrapped_number(node)) is not None:
            self._names[node.output().unique()] = self._names[number.unique()]
        elif operators.is_profiling(node):
            self._names |= {value.unique(): self._emit("Any", "prim::Constant") for value in node.outputs()}
        elif operators.writes_to_out(node):
            result = self._emit("Tensor", node.kind(), *inputs[:-1])
            resized = self._emit("Tensor", "aten::resize_", inputs[-1], self._emit("int[]", "aten::size", result))
            self._names[node.output().unique()] = self._emit("Tensor", "aten::copy_", resized, result)
        else:
            return False
        return True

    def _sort_objects(self, node: Node, element: JitType, inputs: list[str]) -> None:
        items, *reverse = inputs
        if node.kind() == "aten::sorted":
            items = self._emit(self._types.text(node.output().type()), "aten::copy.t", items)
            self._names[node.output().unique()] = items
        less = self._emit("Function", f"prim::Constant[name={quote(self._types.class_name(element) + '.__lt__')}]")
        self._lines.append(f" = prim::sort_with({', '.join([items, less, *reverse])}){self._comment}")

    def _operator(self, node: Node) -> str:
        kind = node.kind()
        if kind == "prim::Constant":
            output = node.output()
            is_tensor = output.type().kind() == "TensorType" and node.hasAttribute("value")
            return self._constant((lambda: node.t("value")) if is_tensor else output.toIValue, output.type())
        if kind in ("prim::GetAttr", "prim::SetAttr", "prim::CallMethod"):
            name = node.s("name")
            if kind == "prim::CallMethod" and (receiver := node.inputsAt(0).type()).kind() == "ClassType":
                name = self._method_names.get((self._types.class_name(receiver), name), name)
            return f"{kind}[name={quote(name)}]"
        if kind == "prim::isinstance":
            return f"{kind}[types=[{', '.join(map(self._types.text, node.tys('types')))}]]"
        if kind in _ATTRIBUTES:
            return f"{kind}[{', '.join(f'{name}={node.i(name)}' for name in _ATTRIBUTES[kind])}]"
        if operators.is_custom(node):
            self._builder.add_operator_schema(node.schema())
        return operators.full_name(node)

    def _constant(self, getter: Callable[[], Any], jit_type: JitType) -> str:
        try:
            value = self._values.read(getter, jit_type)
            if value is None:
                return "prim::Constant"
            if text := literal(value):
                return f"prim::Constant[value={text}]"
            return f"prim::Constant[pool={self._builder.add_constant(value)}]"
        except _native.Error as error:
            raise _native.Error(f"Cannot convert a constant of type {jit_type.annotation_str}: {error}") from None


def _unwrapped_number(node: Node) -> Value | None:
    """The `n` of `int(tensor(n))`, which is how a trace passes a size on."""
    if node.kind() != "aten::Int" or node.input().node().kind() != "prim::NumToTensor":
        return None
    number = node.input().node().input()
    is_never_written = all(use.user.kind() == "aten::Int" for use in node.input().uses())
    return number if is_never_written and number.type().kind() == "IntType" else None
