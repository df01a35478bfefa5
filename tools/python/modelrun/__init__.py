"""Runs PyTorch modules from .pkg files. Loading needs NumPy alone; making a package needs torch."""

from modelrun._native import (
    Error,
    Method,
    Module,
    Object,
    Tensor,
    __version__,
    call_op,
    counters,
    device_count,
    load,
    operators,
)

__all__ = [
    "Error",
    "Method",
    "Module",
    "Object",
    "Tensor",
    "__version__",
    "call_op",
    "counters",
    "device_count",
    "load",
    "operators",
]
