"""Calls torch.export in the way that suits a package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.fx.experimental._config as symbolic_config
from torch._dynamo.exc import UserError
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from modelrun._native import Error
from modelrun.converter import nesting, reference


def as_arguments(args: Any) -> tuple[Any, ...]:
    """Takes NumPy arrays for tensors, and a lone tensor for a tuple of one."""
    return tuple(_as_tensors(args if isinstance(args, tuple | list) else (args,)))


def _as_tensors(value: Any) -> Any:
    # Each is copied, because export takes a tensor that is passed twice for one argument.
    return reference.copy_tensors(tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), value))


def trace(module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> ExportedProgram:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, not {type(module).__name__}")
    args, keywords = as_arguments(args), _as_tensors(dict(kwargs or {}))

    def export() -> ExportedProgram:
        with reference.state_restored((), module.modules()):
            module.register_forward_hook(lambda _module, _args, result: nesting.simplify_result(result))
            return torch.export.export(module, args, keywords, dynamic_shapes=dynamic_shapes, strict=False)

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
