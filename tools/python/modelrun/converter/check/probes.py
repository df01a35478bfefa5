"""Inputs like the example's, on which a wrong formula cannot give the right answer by luck."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from modelrun.converter.builder import SizeSymbol

# Beyond so many dynamic sizes, only pairs of them and all at once are tried.
_MOST_SIZES_COMBINED = 3


def _is_uniform(tensor: torch.Tensor) -> bool:
    return tensor.numel() > 0 and bool((tensor == tensor[(0,) * tensor.dim()]).all())


def is_degenerate(leaves: Sequence[Any]) -> bool:
    """Whether nothing in the inputs varies, as in the zeros that people export on."""
    return all(_is_uniform(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor))


def varied(leaves: Sequence[Any], seed: int, integers: bool) -> list[Any]:
    """Adds noise to floats, which is positive for an even seed. With `integers`, also varies the uniform others."""
    generator = torch.Generator().manual_seed(seed)

    def vary(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or leaf.numel() == 0:
            return leaf
        if leaf.is_floating_point() or leaf.is_complex():
            noise = torch.rand(leaf.shape, generator=generator) + 0.25
            if seed % 2:
                noise *= torch.randint(2, leaf.shape, generator=generator) * 2 - 1
            scale = 1.0 if _is_uniform(leaf) else float(leaf.abs().nan_to_num(0, 0).float().median()) / 2 or 1.0
            return leaf + (noise * scale).to(leaf)
        if not integers or leaf.dim() == 0 or not _is_uniform(leaf):
            return leaf
        # An index that is valid leaves the smaller ones valid, and a mask that hid nothing still shows something.
        drawn = torch.randint(max(int(leaf.max()), 1) + 1, leaf.shape, generator=generator).to(leaf)
        drawn[..., 0] = leaf[..., 0]
        return drawn

    return [vary(leaf) for leaf in leaves]


def small_sizes(symbols: Sequence[SizeSymbol]) -> Iterator[dict[int, int]]:
    """Values of 0 and 1 for some of the symbols, by index: the fewest symbols first, and ones before zeros."""
    free = [index for index, symbol in enumerate(symbols) if symbol.minimum <= 1]
    counts = range(1, len(free) + 1) if len(free) <= _MOST_SIZES_COMBINED else (1, 2, len(free))
    for count in counts:
        for indices in itertools.combinations(free, count):
            choices = itertools.product((1, 0), repeat=count) if count <= 2 else [(1,) * count]
            for values in choices:
                if all(symbols[index].minimum <= value for index, value in zip(indices, values, strict=True)):
                    yield dict(zip(indices, values, strict=True))
