"""Runs PyTorch modules from packages and TorchScript files. Loading needs NumPy alone; exporting needs torch."""

from modelrun import _indexing, _openmp, _own_names  # noqa: F401
from modelrun._conversion import Divergence, compare, convert, convert_pretrained, export
from modelrun._gradients import no_grad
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
    gpu_usage,
    grad,
    load,
    load_ops,
    manual_seed,
    operators,
    release_gpu_cache,
)
from modelrun.pipelines.tasks import pipeline

__all__ = [
    "Divergence",
    "Error",
    "Method",
    "Module",
    "Object",
    "Tensor",
    "__version__",
    "call_op",
    "compare",
    "convert",
    "convert_pretrained",
    "counters",
    "device_count",
    "export",
    "gpu_usage",
    "grad",
    "load",
    "load_ops",
    "manual_seed",
    "no_grad",
    "operators",
    "pipeline",
    "release_gpu_cache",
]
