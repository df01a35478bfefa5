"""Finds state that a module keeps in Python, which export freezes at its present value."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from modelrun.converter.check import attributes
from modelrun.converter.export.module_tree import stored_tensors


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def find(
    module: torch.nn.Module,
    program: ExportedProgram,
    call: Callable[[Sequence[Any]], Any],
    restored: Callable[[], Any],
    inputs: Sequence[Sequence[Any]],
) -> str | None:
    """The path of an attribute through which one call can affect the next, whatever the results happen to be.

    An attribute that only notes the latest call, or a table that the first call fills, is not state. `call` runs the
    module on one of the two `inputs`, and the context `restored()` undoes that.
    """
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    stored = [(spec, tensor) for spec, tensor in stored_tensors(program) if tensor.layout == torch.strided]
    in_package = {_storage(tensor) for _, tensor in stored}
    constants = {
        _storage(tensor)
        for spec, tensor in stored
        if spec.kind == InputKind.CONSTANT_TENSOR and placeholders[spec.arg.name].users
    }
    # Export follows assignments to these.
    buffers = {id(buffer) for buffer in module.buffers()}
    before = attributes.values_of(module)
    followed = {path for path, value in before.items() if id(value) in buffers}

    def is_followed(path: str, value: Any) -> bool:
        is_same = isinstance(value, torch.Tensor) and value is before.get(path)
        return path in followed or (
            is_same and (isinstance(value, torch.nn.Parameter) or _storage(value) in in_package)
        )

    def after(*calls: Sequence[Any]) -> dict[str, Any]:
        with restored():
            for leaves in calls:
                call(leaves)
            values = attributes.values_of(module).items()
            return {path: _frozen(value) for path, value in values if not is_followed(path, value)}

    def differing(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
        return [path for path in first | second if not attributes.are_equal(first.get(path), second.get(path))]

    unchanged, last_alone = after(), after(inputs[1])
    changed = set(differing(unchanged, last_alone))
    for path, value in before.items():
        # The program reads the tensor that this call has replaced.
        is_read = isinstance(value, torch.Tensor) and _storage(value) in constants
        if is_read and path in last_alone and not attributes.are_equal(value, last_alone[path]):
            return path
    remembering = differing(after(*inputs), last_alone) if changed else []
    # A clock's reading differs between any two calls.
    noisy = differing(after(inputs[1]), last_alone) if remembering else []
    return next((path for path in remembering if path not in noisy), None)


def _frozen(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value
