"""Runs PyTorch's side of a comparison without leaving a trace on the caller's module."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_map_only

from modelrun.converter import nesting
from modelrun.converter.check import attributes
from modelrun.converter.export.differentiation import differentiates
from modelrun.converter.export.module_tree import stored_tensors
from modelrun.converter.export.source import Source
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


@contextlib.contextmanager
def state_restored(tensors: Iterable[torch.Tensor], module: torch.nn.Module | None) -> Iterator[None]:
    """Undoes writes to `tensors`, changes to the attributes of `module`, and draws of random numbers."""
    storages = {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in tensors}
    contents = [torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage) for storage in storages.values()]
    saved_contents = [each.clone() for each in contents]
    checkpoint = None if module is None else attributes.Checkpoint(module)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            yield
    finally:
        for current, saved in zip(contents, saved_contents, strict=True):
            if not torch.equal(current, saved):
                current.copy_(saved)
        if checkpoint is not None:
            checkpoint.restore()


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
        with torch.set_grad_enabled(differentiates(self._program)):
            outputs = list(zip(signature.output_specs, self.run(*inputs.values()), strict=True))
        results = copy_tensors([value for spec, value in outputs if spec.kind == OutputKind.USER_OUTPUT])
        for spec, value in outputs:
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                inputs[spec.target].copy_(value)
        return nesting.fill(self._program.call_spec.out_spec, iter(results))


def run_module(source: Source, leaves: Sequence[Any]) -> Any:
    args, kwargs = source.program.call_spec.in_spec.unflatten(leaves)
    function = source.module if source.method == "forward" else getattr(source.module, source.method)
    assert function is not None
    with warnings.catch_warnings(), torch.set_grad_enabled(differentiates(source.program)):
        warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
        return copy_tensors(nesting.simplify_result(function(*args, **kwargs)))


@contextlib.contextmanager
def without_fast_paths() -> Iterator[None]:
    """Those of PyTorch's transformer layers, which read a float mask as if it were boolean."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
