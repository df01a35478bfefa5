"""The kernels that float64 has to itself, held to float64's own accuracy."""

import itertools

import pytest
import torch
from ops.harness import check

SIZES = torch.logspace(-300, 300, 601, dtype=torch.float64)
STEPS = torch.linspace(-40, 40, 3201, dtype=torch.float64)
EDGES = torch.tensor(
    [0, 1, 1 - 1e-15, 1 + 1e-15, 705, 709.7, 710.4, 720, 745, 38999, torch.inf, torch.nan], dtype=float
)
VALUES = torch.cat([SIZES, -SIZES, STEPS, STEPS / 40, EDGES, -EDGES])


def normal(*sizes, dtype=torch.float64):
    return torch.randn(sizes, dtype=dtype, generator=torch.Generator().manual_seed(sum(sizes)))


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "expm1",
        "log",
        "log1p",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
        "erf",
        "erfc",
        "erfinv",
        "sigmoid",
    ],
)
def test_functions(name):
    check(f"aten::{name}", VALUES, rtol=4e-15, atol=1e-307)


@pytest.mark.parametrize("name", ["sinh", "cosh", "gelu", "softplus", "mish", "log_sigmoid"])
def test_functions_that_pytorch_overflows_or_cancels_in(name):
    check(f"aten::{name}", VALUES[VALUES.abs() < 700], rtol=4e-15, atol=1e-14)


@pytest.mark.parametrize("exponent", [0, 5, -6, 16, 17, 2.5])
def test_powers(exponent):
    check("aten::pow.Tensor_Scalar", VALUES, exponent, rtol=4e-15, atol=1e-307)
    check("aten::pow.Tensor_Scalar", torch.arange(1.0, 9.0, dtype=float) ** 2, abs(exponent) % 8, rtol=0, atol=0)


def test_a_long_dot_product():
    check("aten::dot", normal(70_003), normal(70_003).flip(0), rtol=0, atol=1e-10)


def test_products_of_every_edge():
    for rows, depth, columns in itertools.product([1, 3, 4, 13, 80], [1, 9, 130], [1, 7, 17, 70]):
        for a, b in [(normal(rows, depth), normal(depth, columns)), (normal(depth, rows).T, normal(columns, depth).T)]:
            check("aten::mm", a, b, rtol=0, atol=1e-12)
            check("aten::mm", (a * 100).long(), (b * 100).long(), noncontiguous=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
def test_batches_of_tiny_matrices(dtype):
    for side in range(1, 6):
        a = normal(3, 50, side, 3, dtype=dtype)
        check("aten::matmul", a, a.mT)
        check("aten::matmul", a[:, :1].mT, a[0])


@pytest.mark.parametrize("kind", ["plain", "causal", "mask", "grouped"])
def test_attention_that_goes_in_pieces(kind):
    query, key = normal(2, 4, 401, 8), normal(2, 2 if kind == "grouped" else 4, 403, 8)
    mask = (normal(401, 403) > 0).index_fill(0, torch.tensor(7), False) if kind == "mask" else None
    arguments = (query, key, key * 2, mask, 0.0, kind == "causal")
    check("aten::scaled_dot_product_attention", *arguments, enable_gqa=True, rtol=0, atol=1e-13, noncontiguous=False)
