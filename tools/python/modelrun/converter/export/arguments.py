"""Turns the arguments of a traced call into one operand for each argument of the operator's schema."""

from collections.abc import Sequence
from typing import Any

import torch

from modelrun._native import Error
from modelrun.converter.export import scalars
from modelrun.converter.graph_text import SIMPLE_TYPES, GraphText, Variable, type_of
from modelrun.converter.tensors import DTYPE_CODES, dtype_name

_ENUM_CODES = {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}
_DTYPES_THAT_WIDEN = {torch.float32, torch.complex64}


def type_text(declared: Any) -> str:
    """A schema's type in the syntax of graphs."""
    if declared.kind() == "OptionalType":
        return type_text(declared.getElementType()) + "?"
    if declared.kind() == "ListType":
        return type_text(declared.getElementType()) + "[]"
    return SIMPLE_TYPES.get(declared.kind(), "Any")


def type_of_example(example: Any) -> str:
    for python_type, name in (
        (torch.Tensor, "Tensor"),
        (torch.SymInt, "int"),
        (torch.SymFloat, "float"),
        (torch.SymBool, "bool"),
    ):
        if isinstance(example, python_type):
            return name
    return type_of(example)


def is_number(value: Any) -> bool:
    if isinstance(value, Variable):
        return value.type in ("bool", "int", "float", "complex")
    return isinstance(value, bool | int | float | complex)


def bind(schema: torch.FunctionSchema, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the schema's order."""
    bound = {}
    for index, argument in enumerate(schema.arguments):
        if index < len(args):
            bound[argument.name] = args[index]
        else:
            bound[argument.name] = kwargs.get(argument.name, argument.default_value)
    return bound


def unbind(schema: torch.FunctionSchema, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and keyword arguments that give the schema's first arguments these values."""
    pairs = list(zip(schema.arguments, values, strict=False))
    args = [value for argument, value in pairs if not argument.kwarg_only]
    return args, {argument.name: value for argument, value in pairs if argument.kwarg_only}


def module_dtype(graph: GraphText, traced: torch.dtype = torch.float32) -> Variable:
    """`traced`, or whatever the module is converted to."""
    return graph.once(f"modelrun::module_dtype({graph.constant(DTYPE_CODES[traced])})", "int", "module_dtype")


def dtype_operand(graph: GraphText, dtype: torch.dtype) -> Variable:
    """A dtype that widens when the module is converted to a wider one."""
    dtype_name(dtype)
    if dtype in (torch.float16, torch.bfloat16):
        # In a module of this dtype, it is the module's own.
        return module_dtype(graph, dtype)
    code = graph.constant(DTYPE_CODES[dtype])
    return (
        graph.once(f"modelrun::float_dtype({code})", "int", dtype_name(dtype)) if dtype in _DTYPES_THAT_WIDEN else code
    )


def operand(graph: GraphText, value: Any, argument: torch.Argument) -> Any:
    declared = type_text(argument.type)
    if value is None:
        return None
    if isinstance(value, torch.dtype):
        return dtype_operand(graph, value)
    if isinstance(value, torch.layout | torch.memory_format):
        if value not in _ENUM_CODES:
            raise Error(f"modelrun has only strided tensors, and no {value}")
        return _ENUM_CODES[value]
    if declared == "Device?":
        return None
    if declared == "Device":
        return graph.once("modelrun::device()", "Device", "device")
    declared = declared.removesuffix("?")
    if not declared.endswith("[]") or (isinstance(value, Variable) and value.type.endswith("[]")):
        return _coerce(graph, value, declared)
    items = value if isinstance(value, list | tuple) else [value] * (argument.N or 1)
    items = [_coerce(graph, item, declared.removesuffix("[]")) for item in items]
    if declared in ("int[]", "float[]", "bool[]") and not any(isinstance(item, Variable) for item in items):
        return graph.constant(items, declared)
    return graph.call("prim::ListConstruct", items, declared)


def _coerce(graph: GraphText, value: Any, declared: str) -> Any:
    return scalars.cast(graph, value, declared) if declared in ("bool", "int", "float") and is_number(value) else value
