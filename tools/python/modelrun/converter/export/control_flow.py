"""torch.export's higher-order operators, as branches and loops."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from modelrun.converter.export import differentiation, scalars
from modelrun.converter.export.arguments import type_of_example
from modelrun.converter.export.operators import OperatorEmitter, is_differentiable
from modelrun.converter.graph_text import GraphText, Variable, type_of

_UNLIMITED = 2**63 - 1


class Walker(Protocol):
    graph: GraphText
    operators: OperatorEmitter

    def inline(self, module: GraphModule, operands: Sequence[Any]) -> Any: ...


def _placeholder_examples(module: GraphModule) -> list[Any]:
    return [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]


def _loop_variables(graph: GraphText, initial: Sequence[Any], body: GraphModule) -> list[Variable]:
    variables = [graph.variable(type_of(value), "carried") for value in initial]
    for variable, example in zip(variables, _placeholder_examples(body), strict=False):
        variable.example = example
    return variables


def _cond(
    walker: Walker, example: Any, predicate: Any, if_true: GraphModule, if_false: GraphModule, operands: Any
) -> Any:
    graph = walker.graph
    condition = scalars.cast(graph, predicate, "bool")
    blocks = []
    for branch in (if_true, if_false):
        with graph.nested() as block:
            block.results = tree_leaves(walker.inline(branch, operands))
        blocks.append(block)
    return graph.control("prim::If", [condition], blocks, [type_of_example(leaf) for leaf in tree_leaves(example)])


def _while_loop(walker: Walker, _: Any, test: GraphModule, body: GraphModule, initial: Any, shared: Any) -> Any:
    graph = walker.graph

    def goes_on(state: Sequence[Any]) -> Any:
        (result,) = tree_leaves(walker.inline(test, [*state, *shared]))
        return scalars.cast(graph, result, "bool")

    # A loop that makes no turn still returns fresh tensors.
    initial = [walker.operators.clone(value) if type_of(value) == "Tensor" else value for value in initial]
    starts = goes_on(initial)
    carried = _loop_variables(graph, initial, body)
    with graph.nested([graph.variable("int", "turn"), *carried]) as block:
        state = tree_leaves(walker.inline(body, [*carried, *shared]))
        block.results = [goes_on(state), *state]
    return graph.control("prim::Loop", [_UNLIMITED, starts, *initial], [block], [each.type for each in carried])


def _scan(walker: Walker, example: Any, body: GraphModule, initial: Any, inputs: Any, shared: Any) -> Any:
    """`body` takes the carried values and one row of each input, and gives new values and one row of each output."""
    graph = walker.graph
    outputs = [graph.call("prim::ListConstruct", [], "Tensor[]") for _ in tree_leaves(example)[len(initial) :]]
    turn = graph.variable("int", "turn")
    carried = _loop_variables(graph, initial, body)
    with graph.nested([turn, *carried]) as block:
        rows = [
            walker.operators.call(torch.ops.aten.select.int, [tensor, 0, turn], {}, row)
            for tensor, row in zip(inputs, _placeholder_examples(body)[len(initial) :], strict=False)
        ]
        results = tree_leaves(walker.inline(body, [*carried, *rows, *shared]))
        for output, row in zip(outputs, results[len(initial) :], strict=True):
            graph.call("aten::append", [output, row], "Tensor[]")
        block.results = [True, *results[: len(initial)]]
    length = graph.call("aten::size.int", [inputs[0], 0], "int")
    final = graph.control("prim::Loop", [length, True, *initial], [block], [each.type for each in carried])
    return [*final, *(graph.call("aten::stack", [output, 0], "Tensor") for output in outputs)]


def _map(walker: Walker, example: Any, body: GraphModule, inputs: Any, shared: Any) -> Any:
    return _scan(walker, example, body, [], inputs, shared)


def _wrapper(skipped: int = 0) -> Callable[..., Any]:
    """For an operator that only calls a graph. The arguments before its operands mean nothing to inference."""
    return lambda walker, _, body, *args, **__: walker.inline(body, args[skipped:])


def _with_gradient_mode(walker: Walker, _: Any, enabled: bool, body: GraphModule, *operands: Any) -> Any:
    """A no_grad region's results are detached, which unlike a change of mode leaves the optimiser free."""
    operators = walker.operators
    outer, operators.records_gradients = operators.records_gradients, enabled
    try:
        results = walker.inline(body, operands)
    finally:
        operators.records_gradients = outer

    def leaving(result: Any, node: Any) -> Any:
        is_kept = not is_differentiable(result) or _is_operand(node) or node.target is differentiation.MARK
        return result if is_kept else operators.detach(result)

    return results if enabled else list(map(leaving, results, body.graph.output_node().args[0]))


def _is_operand(node: Node) -> bool:
    """Whether a region's result is a tensor that it was given, which keeps its history."""
    while node.op == "call_function" and isinstance(node.target, torch._ops.OpOverload) and node.all_input_nodes:
        source, name = node.all_input_nodes[0], node.target._opname
        before, after = source.meta.get("val"), node.meta.get("val")
        is_idle = name in ("to", "type_as", "contiguous", "dropout") and before.dtype == after.dtype
        is_idle = is_idle and not any(value is True for value in (*node.args, *node.kwargs.values()))
        is_idle = is_idle and (name != "contiguous" or before.is_contiguous())
        if not is_idle and not (node.target._schema.is_mutable and name != "detach_"):
            return False
        node = source
    return bool(node.op == "placeholder")


def _autocast(
    walker: Walker, example: Any, device: str, dtype: Any, enabled: bool, _: Any, body: GraphModule, *operands: Any
) -> Any:
    if not enabled:
        return walker.inline(body, operands)

    def run(*values: Any) -> Any:
        with torch.autocast(device, dtype, cache_enabled=False):
            return body(*values)

    # The graph was recorded before autocast chose any dtype. Tracing it again, lower down, shows the casts.
    results = walker.operators.inline_traced(run, operands, {})
    return [
        Variable(each.name, each.type, views=each.views) if isinstance(each, Variable) else each for each in results
    ]


# Each takes the walker, the traced result and the operator's arguments.
HIGHER_ORDER_OPERATORS: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "wrap_with_autocast": _autocast,
    "wrap_with_set_grad_enabled": _with_gradient_mode,
    "invoke_subgraph": _wrapper(1),
    "tag_activation_checkpoint": _wrapper(),
    "wrap": _wrapper(),
}
