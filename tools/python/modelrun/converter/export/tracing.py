"""Calls torch.export in the way that suits a package."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.fx.experimental._config as symbolic_config
from torch._dynamo.exc import UserError
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from modelrun._native import Error
from modelrun.converter import nesting
from modelrun.converter.check import reference


def as_arguments(args: Any) -> tuple[Any, ...]:
    """Takes NumPy arrays for tensors, and a lone tensor for a tuple of one."""
    return tuple(_as_tensors(args if isinstance(args, tuple | list) else (args,)))


def _as_tensors(value: Any) -> Any:
    def convert(leaf: Any) -> torch.Tensor:
        return leaf.detach() if isinstance(leaf, torch.Tensor) else torch.from_numpy(leaf.astype(leaf.dtype.name))

    return tree_map_only((np.ndarray, torch.Tensor), convert, value)


def trace(module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> ExportedProgram:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, not {type(module).__name__}")
    examples = as_arguments(args), _as_tensors(dict(kwargs or {}))
    if isinstance(dynamic_shapes, torch.export.ShapesCollection):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args if isinstance(args, tuple) else (args,), kwargs)

    def export() -> ExportedProgram:
        # A write to a tensor that export has not replaced by a fake one really happens.
        with reference.state_restored(reference.state_of(module), module.modules()), _recurrent_layers_kept_whole():
            module.register_forward_hook(lambda _module, _args, result: nesting.simplify_result(result))
            # Copies share no memory, as export would otherwise assume of every call.
            copies = reference.copy_tensors(examples)
            program = torch.export.export(module, *copies, dynamic_shapes=dynamic_shapes, strict=False)
        program.example_inputs = examples
        return without_vmap(program)

    try:
        try:
            return export()
        except (UserError, ValueError) as error:
            if "specialized" not in str(error):
                raise
        # By default, a size that is 1 in the example cannot be dynamic.
        with symbolic_config.patch(backed_size_oblivious=True):
            return export()
    except Exception as error:
        raise Error(f"torch.export cannot trace the module: {error}") from error


def without_vmap(program: ExportedProgram) -> ExportedProgram:
    """Export leaves torch.vmap for whoever runs the graph. Tracing it again gives plain operators."""
    if not any(getattr(node.target, "__name__", "") == "_vmap_increment_nesting" for node in program.graph.nodes):
        return program
    plain = program.run_decompositions({})
    keep_assumptions(program, plain)
    return plain


def keep_assumptions(original: ExportedProgram, rewritten: ExportedProgram) -> None:
    """A program that is made from another forgets these."""
    rewritten._guards_code = [*original._guards_code, *rewritten._guards_code]
    rewritten.example_inputs = original.example_inputs


@contextlib.contextmanager
def _recurrent_layers_kept_whole() -> Iterator[None]:
    """Export records such a layer as one operator, but unrolls it to learn its shapes, which fixes the length."""
    aten = torch.ops.aten
    layers = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"The tensor attributes? .*\._flat_weights")
        for op in layers:
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(
                mock.patch.dict(op.py_kernels, {torch._C.DispatchKey.CompositeImplicitAutograd: _recurrent_shapes})
            )
        yield


def _recurrent_shapes(sequence: torch.Tensor, state: Any, *settings: Any) -> Sequence[torch.Tensor]:
    *_, bidirectional, batch_first = settings
    states = state if isinstance(state, list | tuple) else [state]
    steps_first = sequence.transpose(0, 1) if batch_first else sequence
    output = sequence.new_empty(*steps_first.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return output.transpose(0, 1) if batch_first else output, *(each.new_empty(each.shape) for each in states)
