"""Rounds a matrix of [outputs, inputs] to whole numbers and scales. docs/format.md describes the formats."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]

# As in backends/weight_format.h.
GROUP = 32
ROTATION = 64
# So many weights stay in cache while every scale is tried.
_WEIGHTS_AT_A_TIME = 1 << 16
# Inputs whose errors reach each other one at a time, and the later ones in one product.
_BLOCK = 64


class Form(NamedTuple):
    """A weight as a package holds it. Floats have neither values nor scales of their own."""

    format: str
    values: npt.NDArray[np.int8] | None = None
    scales: npt.NDArray[Any] | None = None


class _Grid(NamedTuple):
    low: int
    high: int
    is_grouped: bool
    # What a group's largest weight may become. They are close, so that none is much worse than the first on any input.
    largest_values: tuple[float, ...]


_GRIDS = {
    "int8": _Grid(-127, 127, True, tuple(127 - step / 2 for step in range(16))),
    "int4": _Grid(-8, 7, True, (-8, -8.3, -8.6, -9, -9.4, -7.7, -7.4, -7.1, -6.8, 7, 7.4, 7.8)),
    "w8a8": _Grid(-127, 127, False, (127,)),
    "w8a8-rotated": _Grid(-127, 127, False, (127,)),
}


def rotated(matrix: Floats) -> Floats:
    """With each ROTATION neighbours in a row multiplied by the runtime's orthogonal matrix."""
    signs = [
        [(row & column).bit_count() + (row & row >> 3).bit_count() for column in range(ROTATION)]
        for row in range(ROTATION)
    ]
    rotation = np.where(np.array(signs) % 2, -0.125, 0.125).astype(np.float32)
    return (matrix.reshape(-1, ROTATION) @ rotation).reshape(matrix.shape)


def _inverse(scales: Floats) -> Floats:
    return np.divide(1, scales, out=np.zeros_like(scales), where=np.abs(scales) >= np.finfo(np.float32).tiny)


def _steps(values: Floats, inverse: Floats, grid: _Grid) -> Floats:
    steps: Floats = values * inverse
    return np.rint(steps, out=steps).clip(grid.low, grid.high, out=steps)


def _scales(rows: Floats, grid: _Grid, energy: Floats | None, dtype: npt.DTypeLike) -> Floats:
    """A few inputs of a trained layer are often far larger than the rest, and the error in their weights then makes
    most of the result's. So each group takes the scale under which those happen to round best."""
    groups = rows.reshape(len(rows), -1, GROUP if grid.is_grouped else rows.shape[1])
    largest = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    largest = largest if grid.low < -grid.high else np.abs(largest)
    choices = np.stack([(largest / value).astype(dtype).astype(np.float32) for value in grid.largest_values])
    if energy is None or len(choices) == 1:
        return choices[0, ..., 0]
    costs = []
    for scales in choices:
        errors = _steps(groups, _inverse(scales), grid) * scales - groups
        costs.append(np.einsum("ogi,ogi,gi->og", errors, errors, energy.reshape(groups.shape[1:])))
    return np.take_along_axis(choices[..., 0], np.argmin(costs, 0)[None], 0)[0]


def _compensated(matrix: Floats, scales: Floats, grid: _Grid, moments: Floats) -> Floats:
    """Rounds the weights of one input at a time, the largest input first, and has those of the later inputs make up for
    its error as far as the inputs are correlated."""
    order = np.argsort(-moments.diagonal(), kind="stable")
    backwards = order[::-1]
    lower = np.linalg.cholesky(moments[np.ix_(backwards, backwards)].astype(np.float64))
    # feedback[k, j] is how much of the error of input j goes to the later input k.
    feedback = np.ascontiguousarray((lower / lower.diagonal())[::-1, ::-1].T, np.float32)
    weights, scales = np.ascontiguousarray(matrix.T)[order], np.ascontiguousarray(scales.T)
    inverse, groups = _inverse(scales), order // (len(order) // len(scales))
    errors, steps = np.zeros_like(weights), np.empty_like(weights)
    for first in range(0, len(order), _BLOCK):
        wanted = weights[first : first + _BLOCK] + feedback[first : first + _BLOCK, :first] @ errors[:first]
        for k, row in enumerate(wanted, first):
            steps[order[k]] = rounded = _steps(row + feedback[k, first:k] @ errors[first:k], inverse[groups[k]], grid)
            errors[k] = weights[k] - rounded * scales[groups[k]]
    return steps.T


def round_matrix(matrix: Floats, format: str, moments: Floats | None, scale_dtype: npt.DTypeLike) -> Form:
    """`moments` are the inputs' second moments, where they are known: a positive definite matrix, or its diagonal."""
    grid = _GRIDS[format]
    if format == "w8a8-rotated":
        matrix = rotated(matrix)
        moments = rotated(rotated(moments).T) if moments is not None and moments.ndim == 2 else None
    energy = moments.diagonal() if moments is not None and moments.ndim == 2 else moments
    if energy is None and format == "int4":
        energy = np.ones(matrix.shape[1], np.float32)
    step = max(_WEIGHTS_AT_A_TIME // matrix.shape[1], 1)
    pieces = (np.ascontiguousarray(matrix[first : first + step]) for first in range(0, len(matrix), step))
    scales = np.concatenate([_scales(rows, grid, energy, scale_dtype) for rows in pieces])
    if moments is not None and moments.ndim == 2:
        steps = _compensated(matrix, scales, grid, moments)
    else:
        steps = _steps(matrix.reshape(*scales.shape, -1), _inverse(scales)[..., None], grid)
    return _form(format, steps.reshape(matrix.shape), scales.astype(scale_dtype))


def exact_form(matrix: Floats, format: str) -> Form | None:
    """For a matrix that was quantized before, if the format can hold its whole numbers."""
    low, high = (-8, 7) if format == "int4" else (-128, 127)
    length = GROUP if _GRIDS[format].is_grouped else matrix.shape[1]
    if matrix.shape[1] % length:
        return None
    groups = matrix.reshape(-1, length)
    largest = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    scales, unsolved = np.zeros_like(largest), np.arange(len(groups))
    # The largest weight of a group is some whole number of steps.
    for value in range(low, 0):
        tried = largest[unsolved] / np.float32(value)
        steps = groups[unsolved] * _inverse(tried)
        fits = ((np.abs(steps - np.rint(steps)) < 1e-3) & (steps < high + 0.5)).all(1)
        scales[unsolved[fits]], unsolved = tried[fits], unsolved[~fits]
    if len(unsolved):
        return None
    return _form(format, np.rint(groups * _inverse(scales)).reshape(matrix.shape), scales.reshape(len(matrix), -1))


def _form(format: str, steps: Floats, scales: npt.NDArray[Any]) -> Form:
    values = np.ascontiguousarray(steps, np.int8)
    if format == "int4":
        halves = values.reshape(-1, 2, GROUP // 2)
        values = (halves[:, 0] & 15 | halves[:, 1] << 4).reshape(len(steps), -1)
    return Form(format, values, scales)
