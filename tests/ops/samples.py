"""Seeded tensors for the tests of pointwise operators and reductions."""

import math

import torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*FLOATS, *INTEGERS, torch.bool, *COMPLEX]

SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0]
SPECIAL += [1.0, -1.0, 0.5, -0.5, 2.5, -3.0, 1e-6, -1e-6, 20.5, -95.0, 1e5, -1e30]


def sample(*sizes, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return (torch.randn(sizes, dtype=wide, generator=generator) * 2).to(dtype)
    if dtype == torch.bool:
        return torch.rand(sizes, generator=generator) < 0.5
    return torch.randint(0 if dtype == torch.uint8 else -9, 10, sizes, generator=generator).to(dtype)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
