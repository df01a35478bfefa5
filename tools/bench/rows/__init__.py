"""The rows. Each module here lists its own in ROWS, and imports PyTorch only inside its functions."""

import importlib
import pkgutil

from tools.bench.workload import Row, Workload


def all_rows(with_recipes: bool) -> list[Row]:
    """Even naming the recipes takes seconds of imports."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    modules = [importlib.import_module("tools.bench.recipes"), *modules] if with_recipes else modules
    return [row for module in modules for row in module.ROWS]


def deployment_rows(workload: Workload) -> list[Row]:
    """What matters beside latency: start-up, memory, several callers, and an older CPU."""
    name = workload.name
    return [
        Row(f"{name}-first-result", workload, "first result", also=()),
        Row(f"{name}-peak-memory", workload, "peak memory", also=()),
        Row(f"{name}-two-callers", workload, "two callers", rivals=(), also=()),
        # ONNX Runtime has no setting that caps its instruction set.
        Row(f"{name}-avx2", workload, rivals=("openvino",), avx2=True),
    ]
