"""Energy, forces and stress of a box of water, against TorchScript. They need requirements-force-fields.txt."""

import os
from functools import partial
from typing import Any

from tools.bench.workload import Row, Workload

MODELS = [("mace", "float32"), ("ani", "float32"), ("schnet", "float32"), ("painn", "float32")]
MODELS += [(name, "float64") for name, _ in MODELS]
if "MODELRUN_BENCH_DEEPMD" in os.environ:
    MODELS.append(("deepmd", "float64"))


def build(name: str, dtype: str) -> Any:
    import torch

    from tools.bench import force_fields

    return force_fields.scripted(name, getattr(torch, dtype))


def inputs(atoms: int, dtype: str) -> list[tuple[Any, ...]]:
    import torch

    from tools.bench import force_fields

    return [force_fields.water(atoms // 3, getattr(torch, dtype))]


def rows_of(name: str, dtype: str, atoms: int) -> list[Row]:
    label = f"{name}-{dtype}-{atoms}"
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    workload = Workload(label, partial(build, name, dtype), partial(inputs, atoms, dtype), tolerance=tolerance)
    row = partial(Row, workload=workload, rivals=("pytorch",), also=(), group="force-fields")
    return [row(label), row(f"{label}-memory", measure="peak memory")]


ROWS = [row for name, dtype in MODELS for atoms in (60, 600) for row in rows_of(name, dtype, atoms)]
