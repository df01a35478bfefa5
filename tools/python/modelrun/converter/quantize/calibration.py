"""Runs a package on sample inputs, to learn what its layers read and how far its results move."""

import dataclasses
import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modelrun._native import Error, Trial
from modelrun.converter.quantize.rounding import Floats, Form

# A wider layer's matrix of moments would take too long to factorise, so it gets only the diagonal.
_MAX_CORRELATED_INPUTS = 8192
_MAX_WINDOWS_OF_A_CALL = 1024


class Call(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def calls_of(calibration: Any) -> list[Call]:
    """From batches for `forward`, or lists of them by method. A batch is a tuple, a mapping or a single argument."""
    by_method = calibration if isinstance(calibration, Mapping) else {"forward": calibration}
    calls = []
    for method, batches in by_method.items():
        if not isinstance(batches, Iterable) or isinstance(batches, str | bytes) or hasattr(batches, "shape"):
            raise Error("calibration must be a list of batches, each a tuple or a dict of arguments, or one tensor")
        for batch in batches:
            args = () if isinstance(batch, Mapping) else batch if isinstance(batch, tuple) else (batch,)
            calls.append(Call(method, args, dict(batch) if isinstance(batch, Mapping) else {}))
    if not calls:
        raise Error("calibration has no batch")
    return calls


def read_batch(path: Path) -> Any:
    """An .npy holds the one argument, and an .npz has them by name."""
    try:
        contents = np.load(path)
        if isinstance(contents, np.ndarray):
            return contents
        with contents:
            return dict(contents)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise Error(f"'{path}' is not an .npy or .npz file of numbers") from None


def _copied(value: Any) -> Any:
    """A method may write its arguments."""
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_copied, value))
    if hasattr(value, "detach"):
        return value.detach().cpu().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _run(trial: Trial, call: Call) -> list[Floats]:
    try:
        return trial.run(call.method, _copied(call.args), _copied(call.kwargs))
    except Error as error:
        raise Error(f"'{call.method}' fails on inputs that quantizing runs it on: {error}") from None


def results_of(path: Path, forms: Mapping[int, Form], calls: Sequence[Call]) -> list[list[Floats]]:
    trial = Trial(path, dict(forms))
    return [_run(trial, call) for call in calls]


class Moments:
    """Sums the products of a layer's inputs with each other, or only their squares."""

    def __init__(self, shape: Sequence[int], correlates: bool) -> None:
        self._shape = tuple(shape[1:])
        self._correlates = correlates and math.prod(self._shape) <= _MAX_CORRELATED_INPUTS
        self._sums: Any = 0.0
        self._count = 0

    def add(self, inputs: Floats) -> None:
        rows = inputs.reshape(-1, self._shape[0]) if len(self._shape) == 1 else self._windows(inputs)
        # Beyond this bound a sum of squares could overflow. NaN is beyond it too.
        rows = rows[np.abs(rows).max(1) < 1e12]
        self._sums += rows.T @ rows if self._correlates else np.einsum("ri,ri->i", rows, rows)
        self._count += len(rows)

    def _windows(self, images: Floats) -> Floats:
        """Some of those of a plain convolution, which are enough like those of any other."""
        channels, *kernel = self._shape
        images = images.reshape(-1, channels, *images.shape[-len(kernel) :])
        padded = np.pad(images, [(0, 0), (0, 0), *((size // 2, (size - 1) // 2) for size in kernel)])
        windows = np.moveaxis(sliding_window_view(padded, kernel, tuple(range(2, images.ndim))), 1, images.ndim - 1)
        places = windows.shape[: images.ndim - 1]
        chosen = np.random.default_rng(self._count).permutation(math.prod(places))[:_MAX_WINDOWS_OF_A_CALL]
        return windows[np.unravel_index(chosen, places)].reshape(len(chosen), math.prod(self._shape))

    def estimate(self) -> Floats | None:
        """Scaled to a mean square of 1. The fewer the samples, the less their correlations are believed."""
        if not self._count or not self._sums.any():
            return None
        if not self._correlates:
            return np.asarray(self._sums / self._sums.mean(), np.float32)
        moments: Floats = self._sums / self._sums.diagonal().mean()
        doubt = len(moments) / (len(moments) + 2 * self._count)
        np.fill_diagonal(moments, moments.diagonal() * (1 + doubt) + 0.01)
        return moments


def measure_inputs(path: Path, moments: Mapping[int, Moments], calls: Sequence[Call]) -> None:
    trial = Trial(path, {}, lambda index, inputs: moments[index].add(inputs) if index in moments else None)
    for call in calls:
        _run(trial, call)


@dataclasses.dataclass(frozen=True)
class Distance:
    """How far results are from the exact ones, at worst: beside the largest value, and in root mean square."""

    largest: float
    mean: float

    def __str__(self) -> str:
        return (
            f"results move by at most {self.largest:.2%} of their largest value, "
            f"and by {self.mean:.2%} in root mean square"
        )


def distance(actual: Sequence[Sequence[Floats]], exact: Sequence[Sequence[Floats]]) -> Distance:
    largest = mean = 0.0
    for results, exact_results in zip(actual, exact, strict=True):
        if [result.shape for result in results] != [result.shape for result in exact_results]:
            return Distance(math.inf, math.inf)
        for got, wanted in zip(results, exact_results, strict=True):
            finite = np.isfinite(wanted)
            if (values := wanted[finite].astype(np.float64)).any():
                error = np.nan_to_num(np.abs(got[finite] - values), nan=np.inf, posinf=np.inf)
                largest = max(largest, float(error.max() / np.abs(values).max()))
                mean = max(mean, float(np.linalg.norm(error) / np.linalg.norm(values)))
    return Distance(largest, mean)
