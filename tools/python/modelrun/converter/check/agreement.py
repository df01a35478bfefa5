"""Decides whether the runtime's result is PyTorch's."""

from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

from modelrun.converter.tensors import to_torch

# As a share of a tensor's largest value: far above rounding through a deep network, and far below a wrong formula.
_TOLERANCE = 1e-3
_HALF_PRECISION_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
# A result that cancels to nearly nothing still carries the rounding of its terms.
_SMALLEST_SCALE = 1e-2


def tolerance_for(dtypes: set[torch.dtype], at_least: float = _TOLERANCE) -> float:
    """For a computation that passes through all of `dtypes`."""
    return max([at_least, *(_HALF_PRECISION_TOLERANCES.get(dtype, 0.0) for dtype in dtypes)])


def difference(actual: Any, expected: Any, tolerance: float, name: str = "the result") -> str | None:
    """Says how the first leaf that differs does, or None if they agree."""
    ours = [leaf for leaf in tree_leaves(to_torch(actual)) if leaf is not None]
    theirs = [(path, leaf) for path, leaf in _leaves_with_paths(expected) if leaf is not None]
    if len(ours) != len(theirs):
        return f"{name} has {len(ours)} parts, and PyTorch's {len(theirs)}"
    for got, (path, wanted) in zip(ours, theirs, strict=True):
        if found := _leaf_difference(got, wanted, tolerance):
            return f"{name}{path} {found}"
    return None


def _leaves_with_paths(value: Any) -> list[tuple[str, Any]]:
    try:
        entries = [(keystr(path), leaf) for path, leaf in tree_flatten_with_path(value)[0]]
    except ValueError:
        # A class may be registered with PyTorch without names for its parts.
        entries = [(f" (part {index})", leaf) for index, leaf in enumerate(tree_leaves(value))]
    return [(path, part) for path, leaf in entries for part in (leaf if isinstance(leaf, torch.Size) else [leaf])]


def _leaf_difference(got: Any, wanted: Any, tolerance: float) -> str | None:
    if isinstance(wanted, float | complex) and isinstance(got, float | complex):
        got, wanted = torch.tensor(got, dtype=torch.complex128), torch.tensor(wanted, dtype=torch.complex128)
    if not isinstance(wanted, torch.Tensor) or not isinstance(got, torch.Tensor):
        comparable = isinstance(wanted, int | str | torch.Tensor) or isinstance(got, torch.Tensor)
        return (
            f"is {got!r}, and PyTorch's {wanted!r}"
            if comparable and (type(got), got) != (type(wanted), wanted)
            else None
        )
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"is {got.dtype}{list(got.shape)}, and PyTorch's {wanted.dtype}{list(wanted.shape)}"
    wanted = wanted.detach().cpu()
    if not (wanted.is_floating_point() or wanted.is_complex()):
        unequal = int((got != wanted).sum())
        return f"differs in {unequal} of its {wanted.numel()} elements" if unequal else None

    tolerance = tolerance_for({wanted.dtype}, tolerance)
    wide = torch.promote_types(wanted.dtype, torch.float32)
    got, wanted = got.to(wide), wanted.to(wide)
    finite = wanted.isfinite()
    largest = float(wanted[finite].abs().max()) if finite.any() else 0.0
    close = torch.isclose(got, wanted, rtol=0, atol=tolerance * max(largest, _SMALLEST_SCALE), equal_nan=True)
    if close.all():
        return None
    error = float((got - wanted)[~close].abs().max())
    return f"is off by up to {error:.3g}, where PyTorch's largest value is {largest:.3g}"
