"""Finds other ways to compute an operator that the runtime lacks, among those that PyTorch knows."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._decomp import decomposition_table
from torch._dynamo.source import LocalSource
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils._sympy.printers import PythonPrinter

from modelrun.converter import reporting
from modelrun.converter.graph_text import Variable


class NoDecomposition(Exception):
    pass


@dataclasses.dataclass
class Trace:
    module: torch.fx.GraphModule
    operands: list[Variable]
    # What tracing assumed, as Python expressions over the names in `symbols`.
    conditions: list[str]
    # Each is an operand, or one dimension of it.
    symbols: dict[str, tuple[Variable, int | None]]


def full_name(op: OpOverload) -> str:
    return str(op.name())


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch itself runs `op` by calling other operators."""
    return bool(op._can_decompose())


def _overloads(namespace: str, name: str) -> Iterator[OpOverload]:
    packet = getattr(getattr(torch.ops, namespace), name, None)
    for overload in packet.overloads() if packet is not None else ():
        yield getattr(packet, overload)


def _input_types(op: OpOverload) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


@functools.cache
def scalar_form(op: OpOverload, positions: tuple[int, ...]) -> OpOverload | None:
    """The overload that takes numbers at the positions where `op` takes tensors."""
    wanted = ["number" if index in positions else type_ for index, type_ in enumerate(_input_types(op))]
    for other in _overloads(op.namespace, op._opname):
        if _input_types(other) == wanted and len(other._schema.arguments) == len(op._schema.arguments):
            return other
    return None


@functools.cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """The overload that returns what an in-place or `out=` operator writes."""
    name = re.sub(r"^__i(\w+__)$", r"__\1", op._opname) if op._opname.endswith("__") else op._opname.removesuffix("_")
    for other in (*_overloads(op.namespace, name), *_overloads(op.namespace, f"{name}_functional")):
        types, wanted = _input_types(other), _input_types(op)
        extras_have_defaults = all(extra.has_default_value() for extra in other._schema.arguments[len(wanted) :])
        same_results = len(other._schema.returns) == len(op._schema.returns)
        if types[: len(wanted)] == wanted and extras_have_defaults and same_results and not other._schema.is_mutable:
            return other
    return None


def implementations(op: OpOverload) -> Iterator[Callable[..., Any]]:
    """Functions that compute `op` from other operators, the most faithful first."""
    if is_composite(op):
        yield op.decompose
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            yield functools.partial(op._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
    if op in decomposition_table:
        yield decomposition_table[op]
    if hasattr(op, "impl_aten"):
        yield op.impl_aten


class _StandIns:
    """Fake operands with sizes of their own, so that tracing learns nothing about the caller's program."""

    def __init__(self) -> None:
        self.sizes = ShapeEnv(duck_shape=False)
        self.mode = FakeTensorMode(shape_env=self.sizes, allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.symbols: dict[sympy.Symbol, tuple[Variable, int | None]] = {}
        self._by_expression: dict[sympy.Expr, torch.SymInt] = {}

    def of(self, operand: Variable) -> Any:
        example = operand.example
        if isinstance(example, torch.Tensor):
            sizes = [self._integer(size, operand, dim) for dim, size in enumerate(example.shape)]
            with self.mode:
                return torch.empty(sizes, dtype=example.dtype)
        if isinstance(example, torch.SymFloat):
            return self.sizes.create_unbacked_symfloat()
        if isinstance(example, torch.SymBool):
            return self.sizes.create_unbacked_symbool()
        return self._integer(example, operand, None)

    def _integer(self, example: Any, operand: Variable, dim: int | None) -> Any:
        if not isinstance(example, torch.SymInt):
            return example
        expression, hint = example.node.expr, example.node.hint
        if expression.is_number:
            return int(expression)
        if expression not in self._by_expression:
            if hint is None:
                made = self.sizes.create_unbacked_symint()
                if dim is not None:
                    torch._check(made >= 0)
            else:
                is_size = dim is not None and hint > 1
                symbol = self.sizes.create_symbol(
                    hint,
                    LocalSource(f"size{len(self.symbols)}"),
                    DimDynamic.DYNAMIC,
                    positive=True if is_size else None,
                    do_not_specialize_zero_one=not is_size,
                )
                made = self.sizes.create_symintnode(symbol, hint=hint)
            self.symbols[made.node.expr] = (operand, dim)
            self._by_expression[expression] = made
        return self._by_expression[expression]


def trace(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Trace:
    """Records the operators that `function` calls on arguments like these, in which variables may appear."""
    leaves, structure = tree_flatten((args, kwargs))
    operands = [leaf for leaf in leaves if isinstance(leaf, Variable)]

    def run(*values: Any) -> list[Any]:
        remaining = iter(values)
        filled = [next(remaining) if isinstance(leaf, Variable) else leaf for leaf in leaves]
        positional, keywords = tree_unflatten(filled, structure)
        result = function(*positional, **keywords)
        if result is NotImplemented:
            raise NotImplementedError
        return list(tree_leaves(result))

    stand_ins = _StandIns()
    try:
        with reporting.logs_hidden(logging.ERROR):
            values = [stand_ins.of(operand) for operand in operands]
            with stand_ins.mode, torch.no_grad(), torch._dispatch.python.enable_python_dispatcher():
                module = make_fx(run)(*values)
    except Exception as error:
        raise NoDecomposition from error

    if any(stand_ins.sizes.replace(symbol).is_number for symbol in stand_ins.symbols):
        raise NoDecomposition("it holds for one size only")
    # The strides at run time need not be those of the stand-ins.
    if any("as_strided" in str(node.target) for node in module.graph.nodes):
        raise NoDecomposition("it depends on strides")
    conditions = [PythonPrinter().doprint(guard.expr) for guard in stand_ins.sizes.guards]
    return Trace(module, operands, conditions, {str(symbol): place for symbol, place in stand_ins.symbols.items()})
