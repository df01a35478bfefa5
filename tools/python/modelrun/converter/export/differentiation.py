"""Keeps a model's own torch.autograd.grad as one node, for the runtime to carry out.

Left to itself, export would trace PyTorch's backward kernels, whose result could not be differentiated again.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.fx import GraphModule

from modelrun._native import Error
from modelrun.converter.graph_text import GraphText, Variable

aten = torch.ops.aten


def _gradients(
    outputs: list[torch.Tensor], inputs: list[torch.Tensor], seeds: list[torch.Tensor], retains: bool, creates: bool
) -> list[torch.Tensor]:
    if not isinstance(inputs[0], FakeTensor):
        found = torch.autograd.grad(outputs, inputs, seeds, retains, creates, materialize_grads=True)
    else:
        # Only the form matters, and what a second derivative could reach.
        with torch.set_grad_enabled(creates):
            total = sum(each.sum().real for each in (*outputs, *seeds))
            found = tuple((each + total).to(each.dtype) for each in inputs)
    return [each.contiguous() for each in found]


_LIBRARY = torch.library.Library("modelrun", "FRAGMENT")
_LIBRARY.define("grad(Tensor[] outputs, Tensor[] inputs, Tensor[] seeds, bool retains, bool creates) -> Tensor[]")
_LIBRARY.impl("grad", _gradients, "CompositeImplicitAutograd")
GRAD = torch.ops.modelrun.grad.default
MARK = aten.requires_grad_.default


def differentiates(program: ExportedProgram) -> bool:
    modules = [module for module in program.graph_module.modules() if isinstance(module, GraphModule)]
    return any(node.target is GRAD for module in modules for node in module.graph.nodes)


def _as_list(value: Any) -> list[Any]:
    return [value] if value is None or isinstance(value, torch.Tensor) else list(value)


def _reached(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[bool]:
    """Whether some output depends on each input."""

    def node_of(tensor: torch.Tensor) -> Any:
        return torch.autograd.graph.get_gradient_edge(tensor).node

    with torch._C.DisableTorchFunction(), torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing():
        pending, targets = list(map(node_of, outputs)), list(map(node_of, inputs))
    seen = set(pending)
    while pending:
        following = {node for node, _ in pending.pop().next_functions if node is not None} - seen
        seen |= following
        pending += following
    return [target in seen for target in targets]


class Tape:
    """Stands in for the parts of torch.autograd that a traced model calls."""

    def __init__(self) -> None:
        self._leaves: list[torch.Tensor] = []
        self.replacements: dict[Any, Any] = {
            torch.Tensor.requires_grad_: self.mark,
            torch.Tensor.requires_grad.__set__: self.mark,
            torch.autograd.grad: self._grad,
            torch.Tensor.backward: self._backward,
        }

    def mark(self, tensor: torch.Tensor, requires_grad: bool = True) -> torch.Tensor:
        if requires_grad and not tensor.requires_grad:
            self._leaves.append(tensor)
        MARK(tensor, requires_grad)
        return tensor

    def _grad(
        self,
        outputs: Any,
        inputs: Any,
        grad_outputs: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        allow_unused: bool | None = None,
        materialize_grads: bool = False,
        is_grads_batched: bool = False,
        only_inputs: bool = True,
    ) -> tuple[torch.Tensor | None, ...]:
        outputs, inputs = _as_list(outputs), _as_list(inputs)
        if is_grads_batched:
            raise Error("is_grads_batched is not supported: call torch.autograd.grad once for each seed")
        if not all(each.requires_grad for each in (*outputs, *inputs)):
            raise Error(
                "torch.autograd.grad was given a tensor that does not require grad. A package's parameters and "
                "arguments do not, until the method calls requires_grad_() on them"
            )
        seeds = [None] * len(outputs) if grad_outputs is None else _as_list(grad_outputs)
        if any(seed is None and output.numel() != 1 for seed, output in zip(seeds, outputs, strict=True)):
            raise Error("grad can be implicitly created only for scalar outputs")
        seeds = [torch.ones_like(output) if seed is None else seed for seed, output in zip(seeds, outputs, strict=True)]
        used = [True] * len(inputs) if materialize_grads else _reached(outputs, inputs)
        if not all(used) and not allow_unused:
            raise Error("One of the differentiated Tensors appears to not have been used in the graph")
        wanted = [each for each, is_used in zip(inputs, used, strict=True) if is_used]
        retains = create_graph if retain_graph is None else retain_graph
        found = iter(GRAD(outputs, wanted, seeds, retains, create_graph) if wanted else ())
        return tuple(next(found) if is_used else None for is_used in used)

    def _backward(self, output: torch.Tensor, gradient: Any = None, inputs: Any = None, **options: Any) -> None:
        leaves = [leaf for leaf in self._leaves if leaf.requires_grad] if inputs is None else _as_list(inputs)
        for leaf, found in zip(leaves, self._grad(output, leaves, gradient, allow_unused=True, **options), strict=True):
            if found is not None:
                leaf.grad = found if leaf.grad is None else leaf.grad + found


def emit_gradients(
    graph: GraphText, outputs: Any, inputs: Any, seeds: Any, retains: bool, creates: bool
) -> list[Variable]:
    def listed(items: Any, type_: str = "Tensor[]") -> Variable:
        return graph.call("prim::ListConstruct", items, type_)

    arguments = [listed(outputs), listed(inputs), listed(seeds, "Tensor?[]"), retains, creates, True]
    found = graph.call("aten::grad", arguments, "Tensor?[]")
    results = []
    for gradient, source in zip(
        graph.node("prim::ListUnpack", [found], ["Tensor?"] * len(inputs)), inputs, strict=True
    ):
        # Tracing cannot tell whether a second derivative reaches an input.
        is_unused = graph.call("aten::__is__", [gradient, None], "bool")
        with graph.nested() as unused:
            unused.results = [graph.call("aten::zeros_like", [source, None, None, None, None, 0], "Tensor")]
        with graph.nested() as used:
            used.results = [
                graph.call("aten::contiguous", [graph.call("prim::unchecked_cast", [gradient], "Tensor"), 0], "Tensor")
            ]
        results += graph.control("prim::If", [is_unused], [unused, used], ["Tensor"])
    return results
