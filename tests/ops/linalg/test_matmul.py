import math
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import call, check, check_error

HALVES = [torch.float16, torch.bfloat16]
DTYPES = [torch.float32, torch.float64, *HALVES, torch.uint8, torch.int8, torch.int32, torch.int64, torch.complex64]


def whole(*sizes, dtype=torch.float32):
    """Small whole numbers, whose products are exact in any order of summation."""
    values = torch.randint(0 if dtype == torch.uint8 else -3, 4, sizes).to(dtype)
    return values + 1j * torch.randint(-3, 4, sizes) if dtype.is_complex else values


CALLS = [
    ("mm", (7, 5), (5, 19)),
    ("mm", (3, 0), (0, 4)),
    ("mm", (0, 3), (3, 4)),
    ("bmm", (3, 2, 5), (3, 5, 4)),
    ("mv", (4, 9), (9,)),
    ("dot", (9,), (9,)),
    ("dot", (0,), (0,)),
    ("vdot", (9,), (9,)),
    ("inner", (2, 3, 4), (5, 4)),
    ("inner", (), (5, 4)),
    ("outer", (3,), (4,)),
    ("ger", (3,), (4,)),
    ("matmul", (4,), (4,)),
    ("matmul", (4,), (4, 3)),
    ("matmul", (4,), (2, 4, 3)),
    ("matmul", (2, 3, 4), (4,)),
    ("matmul", (2, 3, 4), (4, 5)),
    ("matmul", (3, 4), (2, 4, 5)),
    ("matmul", (2, 1, 3, 4), (5, 4, 2)),
    ("matmul", (0, 3, 4), (4, 2)),
    ("linalg_matmul", (3, 4), (4, 2)),
    ("linear", (2, 3, 4), (5, 4)),
    ("linear", (2, 3, 4), (5, 4), (5,)),
    ("linear", (2, 3, 4), (5, 4), (3, 5)),
    ("linear", (4,), (5, 4), ()),
    ("linear", (2, 4), (4,)),
    ("linear", (2, 0), (5, 0), (5,)),
]
ACCUMULATING = [
    ("addmm", (4,), (3, 5), (5, 4)),
    ("addmm", (3, 1), (3, 5), (5, 4)),
    ("addmm", (1,), (3, 5), (5, 1)),
    ("addmm", (3, 4), (3, 0), (0, 4)),
    ("addmm_", (3, 4), (3, 5), (5, 4)),
    ("baddbmm", (3, 4), (2, 3, 5), (2, 5, 4)),
    ("baddbmm_", (2, 3, 4), (2, 3, 5), (2, 5, 4)),
    ("addbmm", (), (2, 3, 5), (2, 5, 4)),
    ("addmv", (1,), (3, 5), (5,)),
    ("addmv_", (3,), (3, 5), (5,)),
    ("addr", (4,), (3,), (4,)),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_products(dtype):
    for name, *shapes in CALLS:
        check(f"aten::{name}", *(whole(*shape, dtype=dtype) for shape in shapes))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("factors", [{}, {"beta": 2, "alpha": 3}, {"beta": 0}], ids=str)
def test_accumulating_products(dtype, factors):
    for name, *shapes in ACCUMULATING:
        check(f"aten::{name}", *(whole(*shape, dtype=dtype) for shape in shapes), **factors)


def test_bilinear_int8_and_bool_forms():
    check("aten::bilinear", whole(2, 3, 4), whole(2, 3, 5), whole(6, 4, 5), whole(6))
    check("aten::bilinear", whole(0, 4), whole(0, 5), whole(6, 4, 5))
    check("aten::_int_mm", torch.full((20, 8), 120, dtype=torch.int8), torch.full((8, 8), -127, dtype=torch.int8))
    check("aten::addr", whole(3, 4) > 0, whole(3) > 0, whole(4) > 0)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    rows=st.integers(1, 14) | st.sampled_from([37, 300]),
    depth=st.integers(1, 20) | st.sampled_from([385, 800]),
    columns=st.integers(1, 70) | st.sampled_from([128, 209]),
    dtype=st.sampled_from([torch.float32, torch.float32, torch.float64, *HALVES]),
    transposed=st.booleans(),
)
def test_every_tile_and_block_edge(rows, depth, columns, dtype, transposed):
    a, b, addend = whole(rows, depth), whole(depth, columns), whole(rows, columns)
    b = b.t().contiguous().t() if transposed else b
    result = call("aten::addmm", addend.to(dtype), a.to(dtype), b.to(dtype))
    assert torch.equal(result, (addend + a @ b).to(dtype))


def test_special_values():
    a = torch.tensor([[math.nan, 1], [math.inf, 1], [2, 3]])
    check("aten::mm", a, torch.tensor([[0.0, 1], [1, 1]]))
    check("aten::addmm", torch.full((2, 2), math.nan), torch.ones(2, 2), torch.ones(2, 2), beta=0)
    check("aten::dot", torch.tensor([2**53, 1, 1]), torch.ones(3, dtype=torch.int64))


def test_refusals():
    check_error("aten::mm", whole(2, 3), whole(4, 2), match=r"shapes cannot be multiplied \(2x3 and 4x2\)")
    check_error("aten::mm", whole(2, 3), whole(3, 2).double(), match="same dtype")
    check_error("aten::mm", whole(2, 3) > 0, whole(3, 2) > 0, match="Bool")
    check_error("aten::mm", whole(3), whole(3, 2), match="must be a matrix")
    check_error("aten::bmm", whole(2, 2, 3), whole(1, 3, 2), match="batch2")
    check_error("aten::matmul", whole(), whole(3), match="at least 1D")
    check_error("aten::matmul", whole(2, 2, 3), whole(3, 3, 2))
    check_error("aten::addmm", whole(3), whole(2, 3), whole(3, 2))
    check_error("aten::addmm_", whole(2), whole(2, 3), whole(3, 2))
    check_error("aten::dot", whole(2), whole(3), match="inconsistent tensor size")
    check_error("aten::linear", whole(2, 3), whole(4, 3), whole(5))
    check_error("aten::bilinear", whole(2, 3), whole(2, 4), whole(5, 4, 3), match="do not match")


@pytest.mark.cpu_only("it runs the CPU's kernels")
@pytest.mark.parametrize("cap", ["AVX2", "SSE41"])
def test_kernels_for_older_cpus(cap):
    """The cap is read when the library loads, so this takes a process, which NumPy alone keeps quick."""
    program = """
import modelrun, numpy as np
random = np.random.default_rng(0)
for rows, depth, columns in [(1, 9, 70), (5, 400, 13), (40, 33, 100)]:
    for dtype in (np.float32, np.float16, np.float64):
        a, weight = (random.integers(-2, 3, (n, depth)).astype(dtype) for n in (rows, columns))
        assert (np.asarray(modelrun.call_op("aten::linear", a, weight)) == a @ weight.T).all()
q, k, v = random.normal(size=(3, 1, 2, 37, 20)).astype(np.float32)
mask = random.random((37, 37)) < 0.7
weights = np.exp(q @ k.swapaxes(2, 3) / 20**0.5) * mask
result = modelrun.call_op("aten::scaled_dot_product_attention", q, k, v, mask)
np.testing.assert_allclose(result, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"ONEDNN_MAX_CPU_ISA": cap}, check=True)
