"""Lets a Tensor be subscripted as an array is, so that code need not ask which of the two a model returned."""

from typing import Any

import numpy as np

from modelrun._native import Tensor, call_op


def _subscript(tensor: Tensor, key: Any) -> Any:
    """A copy of what `key` picks. NumPy works out the positions, on views that take no memory."""
    shape = tensor.shape
    positions = np.zeros_like(np.broadcast_to(np.int64(0), shape)[key])
    for size, coordinates in zip(shape, np.indices(shape, sparse=True), strict=True):
        positions *= size
        positions += np.broadcast_to(coordinates, shape)[key]
    return call_op("aten::index.Tensor", call_op("aten::flatten.using_ints", tensor), [positions])


setattr(Tensor, "__getitem__", _subscript)  # noqa: B010
