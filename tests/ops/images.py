"""Seeded inputs for the tests of the spatial operators."""

import torch


def noise(*sizes, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(sizes))
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(sizes, generator=generator, dtype=dtype)
    return torch.randint(
        0 if dtype == torch.uint8 else -128,
        256 if dtype == torch.uint8 else 128,
        sizes,
        generator=generator,
        dtype=dtype,
    )


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def both_layouts(tensor):
    """PyTorch has no channels-last layout for one spatial dimension."""
    return [tensor, channels_last(tensor)] if tensor.dim() > 3 else [tensor]
