"""Inputs and results as flat lists of arrays, and their files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def flatten(result: Any) -> list[np.ndarray]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [array for item in result for array in flatten(item)]
    return [] if result is None else [np.asarray(result)]


def save_calls(path: Path, calls: Sequence[Any]) -> None:
    entries: dict[str, Any] = {f"{i}.{j}": a for i, call in enumerate(calls) for j, a in enumerate(flatten(call))}
    np.savez(path, **entries)


def load_calls(path: Path) -> list[list[np.ndarray]]:
    calls: dict[str, list[np.ndarray]] = {}
    with np.load(path) as entries:
        for name in entries.files:
            calls.setdefault(name.partition(".")[0], []).append(entries[name])
    return list(calls.values())


def check_result(result: Any, expected: list[np.ndarray], tolerance: float) -> float:
    """Raises ValueError unless `result` is eager PyTorch's answer. Returns the largest relative Euclidean error."""
    if not any(wanted.any() for wanted in expected):
        raise ValueError("eager PyTorch's outputs are all zeros, so agreeing with them would prove nothing")
    worst = 0.0
    for actual, wanted in zip(flatten(result), expected, strict=True):
        if actual.shape != wanted.shape:
            raise ValueError(f"an output has shape {actual.shape}, and eager PyTorch's has {wanted.shape}")
        reference = wanted.astype(np.float64)
        error, largest = np.abs(actual - reference).max(initial=0), np.abs(reference).max(initial=0)
        if error and not error <= tolerance * largest:
            raise ValueError(f"an output is {error:.2g} from eager PyTorch's, whose largest value is {largest:.2g}")
        if largest:
            worst = max(worst, float(np.linalg.norm(actual - reference) / np.linalg.norm(reference)))
    return worst
