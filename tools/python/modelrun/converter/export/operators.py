"""Emits one traced operator: as it is where the runtime has it, and otherwise in terms of operators that it has."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_flatten, tree_leaves

from modelrun._native import Error, has_operator
from modelrun.converter.builder import PackageBuilder
from modelrun.converter.export import arguments, decompositions, scalars
from modelrun.converter.export.decompositions import NoDecomposition, full_name
from modelrun.converter.graph_text import GraphText, Variable
from modelrun.converter.tensors import DTYPE_CODES, dtype_name

aten = torch.ops.aten

# An operator from anywhere else is custom, and waits for a plug-in.
_PYTORCH_NAMESPACES = {
    "aten",
    "prim",
    "prims",
    "quantized",
    "quantized_decomposed",
    "torchvision",
    "mkldnn",
    "torch_nn",
}
_IGNORED = {
    "aten::_assert_tensor_metadata",
    "profiler::_record_function_enter_new",
    "profiler::_record_function_exit._RecordFunction",
}
_IDENTITIES = {"aten::requires_grad_", "aten::lift_fresh", "aten::lift"}
_RENAMED = {
    "aten::sym_size.int": "aten::size.int",
    "aten::sym_numel": "aten::numel",
    "aten::sym_stride.int": "aten::stride.int",
    "aten::sym_storage_offset": "aten::storage_offset",
}
_READS_STRIDES = {"aten::as_strided", "aten::as_strided_copy", "aten::as_strided_scatter", "aten::sym_stride.int"}


def tensors_in(value: Any) -> list[Variable]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Variable) and leaf.type == "Tensor"]


def memory_of(value: Any) -> frozenset[str]:
    """The names of the tensors that own the memory which those in `value` may view."""
    return frozenset().union(*(tensor.views or {tensor.name} for tensor in tensors_in(value)))


def is_differentiable(value: Any) -> bool:
    example = getattr(value, "example", None)
    return isinstance(example, torch.Tensor) and (example.is_floating_point() or example.is_complex())


def _writes_first_argument(op: OpOverload) -> bool:
    results = op._schema.returns
    is_in_place = len(results) == 1 and results[0].is_write and op._schema.arguments[0].is_write
    return is_in_place and torch.Tag.inplace_view not in op.tags


class OperatorEmitter:
    """`inline` emits a traced graph on the given operands, and returns its results."""

    def __init__(
        self,
        graph: GraphText,
        package: PackageBuilder,
        inline: Callable[[torch.fx.GraphModule, Sequence[Any]], Any],
    ) -> None:
        self.graph = graph
        # As memory_of() names it.
        self.written: set[str] = set()
        # The method's arguments and the module's tensors.
        self.outside_tensors: set[Variable] = set()
        # The names of the arguments whose examples were strided, or began inside their storage.
        self.unusual_layouts: set[str] = set()
        # False inside a no_grad region.
        self.records_gradients = True
        self._detached: set[Variable] = set()
        self._package = package
        self._inline = inline
        self._being_replaced: list[OpOverload] = []

    @property
    def is_replacing(self) -> bool:
        """Whether the operators now being emitted stand for another one."""
        return bool(self._being_replaced)

    def call(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], example: Any) -> Any:
        """Returns a variable for each leaf of `example`, which is what the call gave when it was traced."""
        name = full_name(op)
        if name in _IGNORED:
            return None
        if name in _IDENTITIES:
            return args[0]
        if name == "aten::detach_":
            return self.detach(args[0])
        if not self.records_gradients and _writes_first_argument(op) and args[0].original() not in self._detached:
            self.call(op, [self.detach(args[0]), *args[1:]], kwargs, example)
            return args[0]
        for leaf in tree_leaves(example):
            if isinstance(leaf, torch.Tensor):
                dtype_name(leaf.dtype)
        bound = arguments.bind(op._schema, args, kwargs)
        result = self._emit(op, args, kwargs, bound, example)
        self._note_aliases(op, list(bound.values()), result)
        for variable, leaf in zip(tree_leaves(result), tree_leaves(example), strict=False):
            if isinstance(variable, Variable) and variable.example is None:
                variable.example = leaf
        return result

    def clone(self, tensor: Variable) -> Variable:
        return self.call(aten.clone.default, [tensor], {}, tensor.example)

    def detach(self, tensor: Variable) -> Variable:
        detached: Variable = self.call(aten.detach.default, [tensor], {}, tensor.example)
        self._detached.add(detached)
        return detached

    def copy_into(self, target: Variable, source: Variable) -> Variable:
        return self.call(aten.copy_.default, [target, source], {}, target.example)

    def inline_traced(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Emits whatever `function` calls, after checks of what tracing it assumed about sizes."""
        traced = decompositions.trace(function, args, kwargs)

        def look_up(expression: ast.expr) -> Any:
            if not isinstance(expression, ast.Name) or expression.id not in traced.symbols:
                return None
            source, dim = traced.symbols[expression.id]
            return source if dim is None else self.graph.call("aten::size.int", [source, dim], "int")

        for condition in traced.conditions:
            holds = scalars.evaluate(self.graph, ast.parse(condition, mode="eval").body, look_up)
            self.graph.require(holds, f"This operator was converted only for sizes that satisfy {condition}")
        return list(self._inline(traced.module, traced.operands))

    def _emit(
        self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], bound: dict[str, Any], example: Any
    ) -> Any:
        name = full_name(op)
        if name in _READS_STRIDES and not self.unusual_layouts.isdisjoint(memory_of(bound["self"])):
            raise Error(
                "It depends on where the example lay in memory, which a call does not pass on: export a contiguous copy"
            )
        if name in _READS_STRIDES and bound["self"].example.is_contiguous():
            # The program was written for eager's strides, and a backend may have chosen others.
            bound["self"] = self.call(aten.contiguous.default, [bound["self"]], {}, bound["self"].example)
        if name in _RENAMED:
            return self.graph.call(_RENAMED[name], list(bound.values()), "int")
        if name in ("aten::item", "aten::_local_scalar_dense") and not isinstance(example, complex):
            return scalars.cast(self.graph, bound["self"], arguments.type_of_example(example))
        if name == "aten::lift_fresh_copy":
            return self.call(aten.to.dtype, [bound["self"], example.dtype], {"copy": True}, example)
        if name == "aten::view.dtype":
            bound["dtype"] = DTYPE_CODES[bound["dtype"]]
        if name.startswith(("aten::_assert_async", "aten::_assert_scalar", "aten::sym_constrain_range")):
            return self._emit_assertion(bound)
        if bound.get("dtype", ...) is None and not tensors_in(bound):
            # torch.set_default_dtype() is not in force when the package runs.
            is_other_float = isinstance(example, torch.Tensor) and example.dtype != torch.float32
            bound["dtype"] = example.dtype if is_other_float and example.is_floating_point() else None

        numbers = tuple(
            index
            for index, (argument, value) in enumerate(zip(op._schema.arguments, bound.values(), strict=True))
            if arguments.type_text(argument.type) in ("Tensor", "Tensor?") and arguments.is_number(value)
        )
        if numbers:
            return self._emit_with_numbers(op, list(bound.values()), numbers, example)
        if op.namespace not in _PYTORCH_NAMESPACES:
            self._package.add_operator_schema(str(op._schema))
        elif not has_operator(name):
            with contextlib.suppress(NoDecomposition):
                return self._emit_replacement(op, args, kwargs, bound, example)
            if self.is_replacing:
                raise NoDecomposition(name)
        # An operator that is still missing stays in the graph, to be reported with all the others.
        return self._emit_as_it_is(op, list(bound.values()), example)

    def _emit_as_it_is(self, op: OpOverload, values: Sequence[Any], example: Any) -> Any:
        schema = op._schema
        operands = [arguments.operand(self.graph, *pair) for pair in zip(values, schema.arguments, strict=True)]
        types = [arguments.type_text(result.type) for result in schema.returns]
        results = self.graph.node(full_name(op), operands, types)
        examples = example if len(results) > 1 else [example]
        results = [self._match_example(*pair) for pair in zip(results, examples, strict=False)]
        return results if len(results) > 1 else next(iter(results), None)

    def _match_example(self, result: Variable, example: Any) -> Any:
        """Narrows a result to what tracing saw, which is what the operators that use it were given."""
        if result.type.endswith("[]"):
            return self.graph.node("prim::ListUnpack", [result], [result.type.removesuffix("[]")] * len(example))
        if result.type.endswith("?") and example is None:
            return None
        if result.type.endswith("?") or result.type == "Scalar":
            return self.graph.call("prim::unchecked_cast", [result], arguments.type_of_example(example))
        return result

    def _emit_assertion(self, bound: dict[str, Any]) -> None:
        if "assert_msg" in bound or "size" not in bound:
            holds = scalars.cast(self.graph, bound["self"], "bool")
            self.graph.require(holds, bound.get("assert_msg", "An assertion in the model failed"))
            return
        for comparison, limit in (("ge", bound["min"]), ("le", bound["max"])):
            if limit is not None:
                holds = scalars.apply(self.graph, comparison, [bound["size"], limit])
                self.graph.require(holds, f"A size is outside the range {bound['min']} to {bound['max']}")

    def _emit_with_numbers(self, op: OpOverload, values: list[Any], positions: tuple[int, ...], example: Any) -> Any:
        """Python numbers may stand for tensors in a traced call, and take little part in type promotion."""
        other = decompositions.scalar_form(op, positions)
        if other is not None and has_operator(full_name(other)):
            return self.call(other, *arguments.unbind(other._schema, values), example)
        tensors = tensors_in(values)
        for index in positions:
            number = values[index]
            sample = {"bool": False, "int": 0, "float": 0.0}[number.type] if isinstance(number, Variable) else number
            like = torch.empty(1, dtype=tensors[0].example.dtype) if tensors else sample
            dtype = torch.result_type(like, sample)
            values[index] = self.call(
                aten.scalar_tensor.default, [number], {"dtype": dtype}, torch.empty((), dtype=dtype)
            )
        return self.call(op, *arguments.unbind(op._schema, values), example)

    def _emit_replacement(
        self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], bound: dict[str, Any], example: Any
    ) -> Any:
        if op in self._being_replaced:
            raise NoDecomposition(full_name(op))
        if op._schema.is_mutable and (functional := decompositions.functional_form(op)):
            with contextlib.suppress(NoDecomposition), self._attempt(op):
                return self._emit_through_functional(op, functional, bound, example)
        for implementation in decompositions.implementations(op):
            with contextlib.suppress(NoDecomposition), self._attempt(op):
                return self._adopt_results(op, self.inline_traced(implementation, args, kwargs), bound, example)
        raise NoDecomposition(full_name(op))

    @contextlib.contextmanager
    def _attempt(self, op: OpOverload) -> Iterator[None]:
        """Keeps the nodes that are emitted meanwhile only if all goes well."""
        self._being_replaced.append(op)
        try:
            with self.graph.nested() as block:
                yield
        except Error as error:
            raise NoDecomposition from error
        finally:
            self._being_replaced.pop()
        self.graph.splice(block)

    def _emit_through_functional(
        self, op: OpOverload, functional: OpOverload, bound: dict[str, Any], example: Any
    ) -> Any:
        declared = op._schema.arguments
        inputs = [bound[argument.name] for argument in declared if not argument.is_out]
        targets = [bound[argument.name] for argument in declared if argument.is_write]
        if len(targets) != len(op._schema.returns) or not all(isinstance(target, Variable) for target in targets):
            raise NoDecomposition(full_name(op))
        result = self.call(functional, *arguments.unbind(functional._schema, inputs), example)
        if torch.Tag.inplace_view in op.tags:
            # Later operators take the result, so only a tensor that outlives the call could tell the difference.
            if targets[0].original() in self.outside_tensors or op._opname.startswith(("resize", "set")):
                raise NoDecomposition(full_name(op))
            return result
        results = []
        for target, source in zip(targets, tensors_in(result), strict=True):
            if any(argument.is_out for argument in declared):
                sizes = self.graph.call("aten::size", [source], "int[]")
                target = self.call(aten.resize_.default, [target, sizes], {}, source.example)
            results.append(self.copy_into(target, source))
        return results if len(results) > 1 else results[0]

    def _adopt_results(self, op: OpOverload, results: list[Any], bound: dict[str, Any], example: Any) -> Any:
        """Holds a decomposition to the operator's own dtypes, and to its promise of fresh memory."""
        expected, structure = tree_flatten(example)
        if len(results) != len(expected):
            raise NoDecomposition(full_name(op))
        given = memory_of(bound)
        must_be_fresh = not decompositions.is_composite(op) and not any(each.alias_info for each in op._schema.returns)
        for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            if not isinstance(wanted, torch.Tensor) or not isinstance(result, Variable):
                continue
            if result.type != "Tensor" or result.example.dim() != wanted.dim():
                raise NoDecomposition(full_name(op))
            is_shared = must_be_fresh and not given.isdisjoint(memory_of(result))
            if is_shared or result.example.dtype != wanted.dtype:
                result = self.call(aten.to.dtype, [result, wanted.dtype], {"copy": True}, wanted)
            # The stand-ins' symbols mean nothing outside the decomposition.
            results[index] = Variable(result.name, "Tensor", wanted, result.views, result.same_as)
        return structure.unflatten(results)

    def _note_aliases(self, op: OpOverload, values: Sequence[Any], result: Any) -> None:
        schema = op._schema
        aliased = [value for argument, value in zip(schema.arguments, values, strict=True) if argument.alias_info]
        written = [value for argument, value in zip(schema.arguments, values, strict=True) if argument.is_write]
        self.written |= memory_of(written)
        if torch.Tag.maybe_aliasing_or_mutating in op.tags or op._opname in ("type_as", "einsum", "_unsafe_view"):
            aliased = list(values)
        views = memory_of(aliased)
        for variable in tensors_in(result):
            variable.views = variable.views or views
        is_in_place = len(written) == 1 and torch.Tag.inplace_view not in op.tags
        if is_in_place and isinstance(result, Variable) and schema.returns[0].is_write:
            result.same_as = written[0].original()
