import itertools
import math

import pytest
import torch
from ops.harness import call, check, check_error
from ops.samples import COMPLEX, DTYPES, FLOATS, INTEGERS, channels_last, sample

SUBSETS = [list(dims) for count in (1, 2, 3) for dims in itertools.combinations(range(4), count)]
WITH_NAN = torch.tensor([[1, math.nan, 3, math.nan], [-math.inf] * 4, [2, 5, 5, 2], [math.inf, 0, 0, 1]])


@pytest.mark.parametrize(
    "name", ["sum.dim_IntList", "mean.dim", "amax", "amin", "var.correction", "logsumexp", "nansum"]
)
def test_every_set_of_dimensions(name):
    x = sample(2, 19, 3, 5, dtype=torch.float64)
    for dims, tensor in itertools.product(SUBSETS, [x, channels_last(x)]):
        check(f"aten::{name}", tensor, dims, keepdim=len(dims) == 2)
    check(f"aten::{name}", WITH_NAN, [0])
    check(f"aten::{name}", WITH_NAN, [-1])
    check(f"aten::{name}", torch.empty(0, 3), [1])
    for dtype in FLOATS:
        check(f"aten::{name}", sample(7, 70, dtype=dtype).abs(), [1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x = sample(3, 4, dtype=dtype)
    for name in "sum", "any", "all", "count_nonzero":
        check(f"aten::{name}", x)
    for name in "any.dim", "all.dim", "cumsum", "count_nonzero":
        check(f"aten::{name}", x, 0)
    # PyTorch rounds each partial product of a half type.
    loose = {"rtol": 4 * torch.finfo(dtype).eps} if dtype in FLOATS else {}
    check("aten::prod", x, **loose)
    check("aten::prod.dim_int", x, -1, True, **loose)
    check("aten::cumprod", x, 1, **loose)
    if dtype not in COMPLEX:
        for name in "max", "min", "aminmax":
            check(f"aten::{name}", x)
        for name, dim in itertools.product(["max.dim", "min.dim", "cummax", "cummin"], [0, 1]):
            check(f"aten::{name}", x, dim)


@pytest.mark.parametrize("name", ["max.dim", "min.dim", "argmax", "argmin", "cummax", "cummin", "logcumsumexp"])
def test_ties_and_nan(name):
    for dim in 0, 1:
        check(f"aten::{name}", WITH_NAN, dim)
        check(f"aten::{name}", sample(50, 300, dtype=torch.int64).float(), dim)
    check(f"aten::{name}", channels_last(sample(2, 5, 3, 4)), 1)
    check(f"aten::{name}", torch.tensor(2.0), 0)
    check(f"aten::{name}", torch.empty(0, 3), 1)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("sum", (torch.tensor(2.0),), {}),
        ("sum", (torch.empty(0, 3),), {}),
        ("sum", (sample(9),), {"dtype": torch.int32}),
        ("sum.dim_IntList", (torch.empty(2, 0, 3), [1]), {}),
        ("sum.dim_IntList", (sample(2, 3), []), {"keepdim": True}),
        ("sum.dim_IntList", (sample(1, 3).expand(4, 3), [0]), {}),
        ("var.dim", (sample(700, 3), [1]), {}),
        ("mean", (torch.empty(0),), {}),
        ("mean", (sample(9, dtype=torch.int64),), {"dtype": torch.float64}),
        ("mean", (torch.full((100_000,), 2.0, dtype=torch.float16),), {}),
        ("mean.dim", (sample(3, 4, dtype=torch.complex64), [0]), {}),
        ("mean.dim", (channels_last(sample(2, 300, 14, 14)), [-1, -2], True), {}),
        ("prod", (torch.empty(0, dtype=torch.complex64),), {}),
        ("nanmean", (WITH_NAN, [1]), {}),
        ("any", (torch.empty(0),), {}),
        ("all", (torch.empty(0),), {}),
        ("all.dims", (sample(2, 3, dtype=torch.int64), []), {}),
        ("any.dims", (sample(2, 3, 4, dtype=torch.bool), [0, 2], True), {}),
        ("argmax", (sample(5, 7).t(),), {}),
        ("argmin", (sample(5, 7), None, True), {}),
        ("aminmax", (sample(5, 7),), {"dim": 0, "keepdim": True}),
        ("sum_to_size", (sample(2, 3, 4), [3, 1]), {}),
        ("var", (sample(30), False), {}),
        ("var", (sample(1),), {}),
        ("sum_to_size", (sample(dtype=torch.uint8), []), {}),
        ("var.correction", (torch.empty(0),), {"correction": -1}),
        ("sum_to_size", (sample(3, dtype=torch.uint8), [3]), {}),
        ("var", (sample(5, 4, dtype=torch.complex64),), {}),
        ("std.dim", (sample(5, 30) + 1000, [1]), {}),
        ("var_mean.correction", (sample(5, 30), [0]), {"correction": 0, "keepdim": True}),
        ("std_mean.correction", (sample(5, 30), None), {"correction": 2.5}),
        *[("linalg_vector_norm", (sample(4, 9), p, [1]), {}) for p in (0, 1, 2, 3, 0.5, -1, math.inf, -math.inf)],
        ("linalg_vector_norm", (sample(4, 9, dtype=torch.complex64),), {}),
        ("linalg_vector_norm", (sample(4, 9, dtype=torch.float16) * 300,), {"dtype": torch.float32}),
        *[("linalg_norm", (sample(4, 9), p), {}) for p in (None, 1, -1, math.inf)],
        ("norm.ScalarOpt_dim", (sample(4, 9), 2, [0], True), {}),
        ("linalg_norm.ord_str", (sample(4, 9), "fro"), {}),
        ("linalg_matrix_norm", (sample(2, 4, 9), 1), {}),
        ("linalg_matrix_norm.str_ord", (sample(2, 4, 9),), {}),
        ("renorm_", (sample(4, 9), 1, 1, 5.5), {}),
        ("norm.Scalar", (sample(4, 9), 1), {}),
        ("frobenius_norm.dim", (sample(4, 9), [0, 1]), {}),
        ("dist", (sample(4, 9), sample(9, seed=1), 3), {}),
        ("_weight_norm", (sample(4, 3, 5), sample(4, 1, 1)), {}),
        ("_weight_norm", (sample(4, 3, 5), sample(1, 1, 5), 2), {}),
        ("renorm", (sample(4, 9), 2, 0, 5.5), {}),
        ("cosine_similarity", (sample(4, 9), torch.cat([sample(3, 9, seed=1), torch.zeros(1, 9)])), {}),
        ("logsumexp", (sample(4, 9, dtype=torch.int64), [0]), {}),
        ("logsumexp", (torch.empty(2, 0), [1]), {}),
        ("cumsum", (sample(3, 4, 5), 1), {"dtype": torch.float64}),
        ("cumsum_", (sample(3, 4), 1), {}),
    ],
)
def test_operator(name, args, kwargs):
    check(f"aten::{name}", *args, **kwargs)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("sum.dim_IntList", (sample(2, 3), [2]), "out of range"),
        ("sum.dim_IntList", (sample(2, 3), [1, -1]), "multiple times"),
        ("mean", (torch.arange(3),), "floating point"),
        ("var", (torch.arange(3),), "floating point"),
        ("max", (torch.empty(0),), "non-zero size"),
        ("argmax", (torch.empty(2, 0), 1), "non-zero size"),
        ("amax", (sample(3, dtype=torch.complex64),), "complex"),
        ("linalg_vector_norm", (torch.empty(0), math.inf), "non-zero size"),
        ("cumsum", (sample(3), 1), "out of range"),
    ],
)
def test_refusal(name, args, message):
    check_error(f"aten::{name}", *args, match=message)


@pytest.mark.parametrize("sizes", [(3_000_001,), (1_000_001, 3), (5001, 300)])
def test_long_sums_stay_accurate(sizes):
    x = torch.full(sizes, 0.1)
    total = call("aten::sum.dim_IntList", x, [0])
    torch.testing.assert_close(total.double(), x.double().sum(0), rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_few_long_columns(dtype):
    for rows, columns in itertools.product([64, 333], [2, 3, 8, 15, 16]):
        x = sample(2, rows, columns, dtype=dtype).abs()
        for name in "sum.dim_IntList", "amax", "amin", "var.dim":
            check(f"aten::{name}", x if name != "var.dim" else x.double(), [1], noncontiguous=False)


def test_integers_never_pass_through_a_float():
    assert check("aten::cumsum", torch.tensor([2**53, 1, 1]), 0).tolist() == [2**53, 2**53 + 1, 2**53 + 2]
    assert check("aten::sum", torch.tensor([2**53, 1])).item() == 2**53 + 1
    for dtype in INTEGERS:
        check("aten::amax", torch.full((40,), torch.iinfo(dtype).min, dtype=dtype))
