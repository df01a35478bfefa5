"""What became of each sample, and how results are compared."""

import collections
import dataclasses
import enum

import torch
from modelrun.converter.tensors import to_torch
from torch.utils._pytree import tree_leaves


class Verdict(enum.IntEnum):
    """An entry gets the greatest verdict of its samples."""

    NOT_EXPORTABLE = 0
    RIGHT = 1
    REFUSED = 2
    WRONG = 3


@dataclasses.dataclass
class Tally:
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    reasons: dict = dataclasses.field(default_factory=dict)

    def add(self, verdict, reason=None, count=1):
        self.counts[verdict] += count
        if reason:
            self.reasons.setdefault(verdict, []).append(reason)

    @property
    def verdict(self):
        return max(self.counts, default=Verdict.NOT_EXPORTABLE)


# Relative to the element, and to the tensor's scale, for results that cancel.
_TOLERANCES = {
    torch.float64: (1e-7, 1e-8),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (1e-2, 4e-3),
    torch.bfloat16: (4e-2, 3e-2),
}
_LARGEST_SCALE = 100.0


def difference(actual, expected, *, values=True):
    """Says how the runtime's result differs from PyTorch's, or returns None."""
    ours, theirs = _leaves(to_torch(actual)), _leaves(expected)
    if len(ours) != len(theirs):
        return f"{len(ours)} results, not {len(theirs)}"
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if found := _leaf_difference(got, wanted, values):
            return f"result {index}: {found}"
    return None


def _leaves(tree):
    return [part for leaf in tree_leaves(tree) for part in (leaf if isinstance(leaf, torch.Size) else [leaf])]


def _leaf_difference(got, wanted, values):
    if not isinstance(wanted, torch.Tensor) or not isinstance(got, torch.Tensor):
        if type(got) is not type(wanted):
            return f"{got!r}, not {wanted!r}"
        return None if got == wanted or (got != got and wanted != wanted) else f"{got!r}, not {wanted!r}"
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if not values or wanted.numel() == 0 or torch.equal(got, wanted):
        return None
    agrees = got == wanted
    if wanted.dtype.to_real() in _TOLERANCES:
        relative, absolute = _TOLERANCES[wanted.dtype.to_real()]
        wide = torch.promote_types(wanted.dtype, torch.float64)
        got, wanted = got.to(wide), wanted.to(wide)
        scale = float(wanted.abs().nan_to_num(0, 0, 0).max().clamp(1, _LARGEST_SCALE))
        agrees = torch.isclose(got, wanted, rtol=relative, atol=absolute * scale, equal_nan=True)
    if agrees.all():
        return None
    return (
        f"{int((~agrees).sum())} of {wanted.numel()} differ: {got[~agrees][0].item()}, not {wanted[~agrees][0].item()}"
    )
