"""Tables of operator calls, written as they would be called, and the operands that fill them."""

import pytest
import torch
from ops.harness import check, check_error

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
]
REAL_DTYPES = [dtype for dtype in DTYPES if not dtype.is_complex]


def numbers(*sizes, dtype=torch.float32, seed=0):
    """Small whole numbers, which every dtype holds exactly, with repeats."""
    return positions(9, *sizes, seed=seed).to(dtype)


def distinct(*sizes):
    return torch.randn(sizes, generator=torch.Generator().manual_seed(1))


def positions(limit, *sizes, seed=2):
    return torch.randint(limit, sizes, generator=torch.Generator().manual_seed(seed))


def channels_last(*sizes):
    return distinct(*sizes).contiguous(memory_format=torch.channels_last)


def row(name, /, *args, **kwargs):
    """Both sides must agree."""
    return pytest.param(lambda: check(f"aten::{name}", *args, **kwargs), id=name)


def open_on_a_gpu(entry):
    """A row that depends on the order of ties or of writes to one place, which PyTorch fixes only on the CPU."""
    return pytest.param(*entry.values, id=entry.id, marks=pytest.mark.cpu_only("PyTorch leaves it open on a GPU"))


def refused(name, /, *args, **kwargs):
    """Both sides must raise."""
    return pytest.param(lambda: check_error(f"aten::{name}", *args, **kwargs), id=f"{name} refuses")


def table(*rows):
    """Parametrises `def test_x(call): call()`."""
    return pytest.mark.parametrize("call", rows)
