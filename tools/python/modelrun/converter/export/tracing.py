"""Calls torch.export in the way that suits a package."""

import contextlib
import inspect
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
import torch.fx.experimental._config as symbolic_config
from torch._dynamo.exc import UserError
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map_only

from modelrun._native import Error
from modelrun.converter import nesting, reporting
from modelrun.converter.check import attributes, reference
from modelrun.converter.export import recording
from modelrun.converter.export.source import Source


def as_arguments(args: Any) -> tuple[Any, ...]:
    """Takes NumPy arrays for tensors, and a lone tensor for a tuple of one."""
    return tuple(_as_tensors(args if isinstance(args, tuple | list) else (args,)))


def _as_tensors(value: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            # One that export cannot look into, such as a tokenizer's output.
            return _as_tensors(dict(leaf))
        return leaf.detach() if isinstance(leaf, torch.Tensor) else torch.from_numpy(leaf.astype(leaf.dtype.name))

    return tree_map_only((np.ndarray, torch.Tensor, Mapping), convert, value)


def _are_keywords(function: Callable[..., Any], example: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether `example` is a mapping of the function's arguments, and not itself the first of them."""
    if not isinstance(example, Mapping):
        return False
    try:
        inspect.signature(function).bind(**example, **kwargs)
    except TypeError:
        return False
    return True


def trace(
    module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any, method: str = "forward"
) -> Source:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, not {type(module).__name__}")
    function, kwargs = getattr(module, method), dict(kwargs or {})
    if _are_keywords(function, args, kwargs):
        args, kwargs = (), {**args, **kwargs}
    examples = as_arguments(args), _as_tensors(kwargs)
    if isinstance(dynamic_shapes, torch.export.ShapesCollection):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args if isinstance(args, tuple) else (args,), kwargs)
    recorder = recording.Recorder(module)

    def export(any_size_is_general: bool) -> ExportedProgram:
        with (
            # A write to a tensor that export has not replaced by a fake one really happens.
            reference.state_restored(attributes.tensors_of(module, parameters=False), module),
            _recording_gradient_modes(module),
            _recurrent_layers_kept_whole(),
            symbolic_config.patch(backed_size_oblivious=True) if any_size_is_general else contextlib.nullcontext(),
        ):
            module.forward = recorder.watching(method)
            module.register_forward_hook(lambda _module, _args, result: nesting.simplify_result(result))
            # Copies share no memory, as export would otherwise assume of every call.
            copies = reference.copy_tensors(examples)
            return torch.export.export(module, *copies, dynamic_shapes=dynamic_shapes, strict=False)

    try:
        declared = _declared_sizes(function, examples, dynamic_shapes)
        program = _export_with_free_sizes(export, declared, tree_leaves(examples))
        program.example_inputs = examples
        recording.remove_needless_nodes(program)
        minimums = {place: size.min for place, (_, size) in declared.items() if getattr(size, "min", None)}
        source = Source(program, module, method, not recorder.read_layout, minimums).without_vmap()
    except Exception as error:
        raise Error(f"torch.export cannot trace the module: {error}") from error
    _warn_of_fixed_sizes(source.program, declared, tree_leaves(examples))
    return source


# By the position of an input among all of them and its dimension: the caller's name for that size, and its Dim.
_Declared = dict[tuple[int, int], tuple[str, Any]]


def _declared_sizes(function: Callable[..., Any], examples: Any, dynamic_shapes: Any) -> _Declared:
    """What `dynamic_shapes` says of each size. Export itself reports whatever does not fit the arguments."""
    if not isinstance(dynamic_shapes, dict | list | tuple):
        return {}
    given = inspect.signature(function).bind(*examples[0], **examples[1]).arguments
    by_name = dynamic_shapes if isinstance(dynamic_shapes, dict) else dict(zip(given, dynamic_shapes, strict=False))
    positions = {id(leaf): position for position, leaf in enumerate(tree_leaves(examples))}
    declared = {}
    for name, value in given.items():
        with contextlib.suppress(LookupError, TypeError, ValueError):
            for path, leaf in tree_flatten_with_path(value)[0]:
                entry, label = by_name.get(name), name
                for step in path:
                    key = next(iter(vars(step).values()))
                    entry, label = entry[key] if entry else None, f"{label}[{key!r}]"
                if isinstance(leaf, torch.Tensor) and entry:
                    for dim, size in entry.items() if isinstance(entry, dict) else enumerate(entry):
                        dim = range(leaf.dim())[dim]
                        declared[positions[id(leaf)], dim] = (f"{label}.shape[{dim}]", size)
    return declared


def _small_automatic_sizes(declared: _Declared, leaves: Sequence[Any]) -> list[tuple[int, int]]:
    return [
        (position, dim)
        for (position, dim), (_, size) in declared.items()
        if getattr(size, "type", None) == Dim.AUTO.type and leaves[position].shape[dim] < 2
    ]


def _export_with_free_sizes(
    export: Callable[[bool], ExportedProgram], declared: _Declared, leaves: Sequence[Any]
) -> ExportedProgram:
    """By default, a size that is 1 in the example cannot be dynamic, and Dim.AUTO lets that pass."""
    if _small_automatic_sizes(declared, leaves):
        with contextlib.suppress(Exception), reporting.logs_hidden(logging.ERROR):
            return export(True)
    try:
        return export(False)
    except (UserError, ValueError) as error:
        if "specialized" not in str(error):
            raise
    return export(True)


def _warn_of_fixed_sizes(program: ExportedProgram, declared: _Declared, leaves: Sequence[Any]) -> None:
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    traced = [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    sizes = [size for leaf in traced for size in getattr(leaf, "shape", [leaf]) if isinstance(size, torch.SymInt)]
    # The example's sizes, with every small one made larger.
    larger = {each.node.expr: each.node.hint if each.node.hint > 1 else 6 for each in sizes if each.node.expr.is_Symbol}
    for position, dim in _small_automatic_sizes(declared, leaves):
        size = traced[position].shape[dim]
        symbols = size.node.expr.free_symbols if isinstance(size, torch.SymInt) else set()
        guards = [guard.expr for guard in size.node.shape_env.guards] if symbols else []
        if not symbols or any(symbols & guard.free_symbols and guard.subs(larger) is sympy.false for guard in guards):
            label, fixed = declared[position, dim][0], leaves[position].shape[dim]
            reporting.warn(f"{label} is Dim.AUTO, but the example has tied it to {fixed}: make it at least 2 there")


@contextlib.contextmanager
def _recording_gradient_modes(module: torch.nn.Module) -> Iterator[None]:
    """Export sees a no_grad region only if gradients are on around it. As in a package, no parameter wants one."""
    trained = [each for each in module.parameters() if each.requires_grad and not each.is_inference()]
    with contextlib.ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
        for parameter in trained:
            stack.callback(parameter.requires_grad_)
            parameter.requires_grad_(False)
        yield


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
