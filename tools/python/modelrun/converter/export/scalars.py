"""Python's arithmetic on sizes and other numbers, as the runtime's scalar operators."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from modelrun._native import Error
from modelrun.converter.graph_text import Block, GraphText, Variable, type_of

_WIDTH = ["bool", "int", "float"]
_CASTS = {"bool": (bool, "aten::Bool"), "int": (int, "aten::Int"), "float": (float, "aten::Float")}
# These give the type of their widest operand.
_ARITHMETIC = {
    "add": "aten::add",
    "sub": "aten::sub",
    "mul": "aten::mul",
    "floordiv": "aten::floordiv",
    "mod": "aten::remainder",
    "neg": "aten::neg",
    "abs": "prim::abs",
    "max": "prim::max",
    "min": "prim::min",
    "lshift": "aten::__lshift__",
    "rshift": "aten::__rshift__",
}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_BITWISE = {"and", "or", "xor"}
_FLOAT_FUNCTIONS = {"sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan"}
_SYNTAX: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


class UnknownFunction(Error):
    pass


def cast(graph: GraphText, value: Any, type_: str) -> Any:
    if type_of(value) == type_:
        return value
    convert, operator = _CASTS[type_]
    return graph.call(operator, [value], type_) if isinstance(value, Variable) else convert(value)


def apply(graph: GraphText, function: str, operands: Sequence[Any]) -> Any:
    """`function` is named as in `operator`, `math`, `builtins` or torch's `sym_` family."""
    name = function.strip("_").removeprefix("sym_")
    if name == "sum":
        name, operands = "add", operands[0] if isinstance(operands[0], list | tuple) else operands
        if len(operands) == 1:
            return operands[0]
    if name == "ite":
        return _choose(graph, *operands)
    if len(operands) > 2:
        return functools.reduce(lambda left, right: apply(graph, name, [left, right]), operands)
    if any(isinstance(operand, list | tuple) or type_of(operand) not in _WIDTH for operand in operands):
        raise UnknownFunction(function)
    widest = max(map(type_of, operands), key=_WIDTH.index)
    number = "float" if widest == "float" else "int"

    def call(operator: str, operand_type: str, result_type: str) -> Variable:
        return graph.call(operator, [cast(graph, operand, operand_type) for operand in operands], result_type)

    if name in _ARITHMETIC:
        return call(_ARITHMETIC[name], number, number)
    if name in _COMPARISONS:
        return call(f"aten::{name}", number, "bool")
    if name in _BITWISE:
        return call(f"aten::__{name}__", widest, widest)
    if name in _FLOAT_FUNCTIONS:
        return call(f"aten::{name}", "float", "float")
    match name, operands:
        case "truediv", _:
            return call("aten::div", "float", "float")
        case "pow", [_, exponent]:
            whole = number == "int" and (isinstance(exponent, Variable) or exponent >= 0)
            return call("aten::pow.int_to_int", "int", "int") if whole else call("aten::pow", "float", "float")
        case "not", _:
            return call("aten::__not__", "bool", "bool")
        case "pos", [value]:
            return cast(graph, value, number)
        case "float", [value]:
            return cast(graph, value, "float")
        case "int" | "trunc" | "cast_symbool_to_symint_guardless", [value]:
            return cast(graph, value, "int")
        case "floor" | "ceil" | "round", [value]:
            result_type = "float" if name == "round" else "int"
            return cast(graph, call(f"aten::{name}", "float", result_type) if number == "float" else value, "int")
        case "log2", _:
            # The quotient of two logarithms is inexact even at powers of two, where a ceil() would notice.
            as_tensor = graph.call("prim::NumToTensor.Scalar", [cast(graph, operands[0], "float")], "Tensor")
            return cast(graph, graph.call("aten::log2", [as_tensor], "Tensor"), "float")
    raise UnknownFunction(function)


def evaluate(graph: GraphText, expression: ast.expr, look_up: Callable[[ast.expr], Any]) -> Any:
    """Emits one of the Python expressions in which PyTorch records its assumptions about sizes.

    `look_up` gives the value of a subexpression that names something, and None for any other.
    """
    if (known := look_up(expression)) is not None:
        return known

    def emit(function: str, *operands: ast.expr) -> Any:
        return apply(graph, function, [evaluate(graph, operand, look_up) for operand in operands])

    match expression:
        case ast.Constant(value):
            return value
        case ast.Name("inf") | ast.Attribute(ast.Name("math"), "inf"):
            return float("inf")
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.UnaryOp(operator, operand) if type(operator) in _SYNTAX:
            return emit(_SYNTAX[type(operator)], operand)
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if type(operator) in _SYNTAX:
            return emit(_SYNTAX[type(operator)], left, right)
        case ast.BoolOp(operator, values):
            return emit(_SYNTAX[type(operator)], *values)
        case ast.IfExp(test, body, orelse):
            return emit("ite", test, body, orelse)
        case ast.Call(ast.Name(function) | ast.Attribute(_, function), operands, []):
            return emit(function, *operands)
    raise UnknownFunction(ast.unparse(expression))


def _choose(graph: GraphText, condition: Any, *choices: Any) -> Variable:
    type_ = max(map(type_of, choices), key=_WIDTH.index)
    blocks = [Block(results=[cast(graph, choice, type_)]) for choice in choices]
    return graph.control("prim::If", [cast(graph, condition, "bool")], blocks, [type_])[0]
