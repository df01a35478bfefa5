"""Runs PyTorch's side of a comparison without leaving a trace on the caller's module."""

import contextlib
import copy
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_map_only

from modelrun.converter import nesting
from modelrun.converter.export.module_tree import stored_tensors
from modelrun.converter.export.walker import is_rebinding


def copy_tensors(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), value)


def example_leaves(program: ExportedProgram) -> list[Any] | None:
    """The inputs that the program was exported with, in its own order, if it has kept them."""
    if program.example_inputs is None:
        return None
    args, kwargs = program.example_inputs
    keywords = program.call_spec.in_spec.child(1).context
    leaves = tree_leaves((args, [kwargs[name] for name in keywords]))
    has_values = all(
        type(leaf) is torch.Tensor and not leaf.is_meta for leaf in leaves if isinstance(leaf, torch.Tensor)
    )
    return leaves if has_values else None


def dtypes_in(program: ExportedProgram) -> set[torch.dtype]:
    modules = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    values = tree_leaves([node.meta.get("val") for module in modules for node in module.graph.nodes])
    return {value.dtype for value in values if isinstance(value, torch.Tensor)}


def state_of(module: torch.nn.Module) -> list[torch.Tensor]:
    """The tensors other than parameters that `module` holds, through any containers and objects."""
    found: dict[int, Any] = {}
    pending: list[Any] = [module]
    while pending:
        value = pending.pop()
        if id(value) in found or (callable(value) and not isinstance(value, torch.nn.Module)):
            continue
        found[id(value)] = value
        if isinstance(value, dict | list | tuple):
            pending += value.values() if isinstance(value, dict) else value
        elif not isinstance(value, torch.Tensor | types.ModuleType):
            pending += getattr(value, "__dict__", {}).values()
    return [
        value
        for value in found.values()
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_meta
    ]


@contextlib.contextmanager
def state_restored(tensors: Iterable[torch.Tensor], modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Undoes writes to `tensors`, assignments to the attributes of `modules`, and draws of random numbers."""
    storages = {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in tensors}
    contents = [torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage) for storage in storages.values()]
    saved_contents = [each.clone() for each in contents]
    containers: list[Any] = [vars(module) for module in modules]
    containers += [value for each in containers for value in each.values() if isinstance(value, dict | list)]
    saved_containers = [copy.copy(container) for container in containers]
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    finally:
        for current, saved in zip(contents, saved_contents, strict=True):
            if not torch.equal(current, saved):
                current.copy_(saved)
        for container, before in zip(containers, saved_containers, strict=True):
            _restore(container, before)


def _restore(container: Any, before: Any) -> None:
    def items(each: Any) -> list[int]:
        return [id(item) for item in (each if isinstance(each, list) else [*each, *each.values()])]

    if items(container) != items(before):
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(before)


class ProgramRunner(torch.fx.Interpreter):
    """Runs an exported program once, on its own tensors."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(program.graph_module)
        self.extra_traceback = False
        self._program = program

    def run_node(self, node: torch.fx.Node) -> Any:
        # Copying over the old value would change a result that is the old value, which an assignment does not.
        return None if is_rebinding(node) else super().run_node(node)

    def __call__(self, leaves: Sequence[Any]) -> Any:
        signature = self._program.graph_signature
        stored = {spec.arg.name: tensor for spec, tensor in stored_tensors(self._program)}
        remaining = iter(leaves)
        inputs = {
            spec.arg.name: next(remaining) if spec.kind == InputKind.USER_INPUT else stored[spec.arg.name]
            for spec in signature.input_specs
        }
        outputs = list(zip(signature.output_specs, self.run(*inputs.values()), strict=True))
        results = copy_tensors([value for spec, value in outputs if spec.kind == OutputKind.USER_OUTPUT])
        for spec, value in outputs:
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                inputs[spec.target].copy_(value)
        return nesting.fill(self._program.call_spec.out_spec, iter(results))


def run_module(module: torch.nn.Module, program: ExportedProgram, leaves: Sequence[Any]) -> Any:
    args, kwargs = program.call_spec.in_spec.unflatten(leaves)
    # Export never takes the fast path of PyTorch's transformer layers, which gives zeros at padded positions.
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        return copy_tensors(nesting.simplify_result(module(*args, **kwargs)))
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
