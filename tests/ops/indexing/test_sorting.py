import pytest
import torch
from ops.harness import check
from ops.rows import REAL_DTYPES, distinct, numbers, open_on_a_gpu, positions, refused, row, table

X = distinct(3, 4, 5)
TIES = numbers(3, 200)
SCALAR = torch.tensor(2.5)
EMPTY = torch.zeros(2, 0)
NAN, INF = torch.nan, torch.inf
SPECIAL = torch.tensor([[0.0, NAN, -INF, -0.0, INF, -NAN, 0.0, -1.0], [NAN] * 8, [3, 1, 1, 2, 2, 2, 0, 1]])
EDGES = torch.tensor([1.0, 3.0, 3.0, 7.0])


@table(
    *[row("sort", x, dim, down) for x in [X, SPECIAL, SCALAR, EMPTY] for dim in [0, -1] for down in [False, True]],
    *[open_on_a_gpu(row("sort", TIES, dim, down)) for dim in [0, -1] for down in [False, True]],
    *[row("sort.stable", (TIES - 4).to(torch.int8).to(dtype), stable=True, descending=True) for dtype in REAL_DTYPES],
    row("sort", SPECIAL.double()),
    row("sort", torch.tensor([2**63 - 1, -(2**63), 2**53 + 1, 2**53])),
    # These differ only in the bits that the first pass of a 64-bit sort leaves out.
    row("sort.stable", torch.cat([1 + TIES[0].double() * 2**-52, torch.tensor([-1e300, 1e300])]), stable=True),
    row("sort.stable", torch.cat([TIES[0].long(), torch.tensor([2**63 - 1, -(2**63)])]), stable=True, descending=True),
    *[open_on_a_gpu(row("topk", SPECIAL.double().repeat(1, 30), 3, -1, largest)) for largest in [True, False]],
    row("sort", X.permute(2, 0, 1), 1),
    row("argsort.stable", numbers(4, 9000), stable=True),
    row("argsort", X, 1, True),
    row("msort", X),
    *[
        open_on_a_gpu(row("topk", TIES, k, -1, largest, ordered))
        for k in [0, 3, 50, 200]
        for largest in [True, False]
        for ordered in [True, False]
    ],
    row("topk", X, 2, 0),
    *[row("topk", distinct(3, 200), k, -1, largest) for k in [0, 50, 200] for largest in [True, False]],
    open_on_a_gpu(row("topk", SPECIAL, 3)),
    row("topk", SCALAR, 1),
    refused("topk", X, 6),
    refused("topk", X, -1),
    refused("sort", X, 3),
)
def test_ordering(call):
    call()


@table(
    *[row("kthvalue", X, 2, dim, keep) for dim in [0, -1] for keep in [False, True]],
    row("kthvalue", SCALAR, 1),
    *[row("kthvalue", x, k) for x in [TIES, SPECIAL] for k in [1, 5, 8]],
    *[row(name, x) for name in ["median", "nanmedian"] for x in [X, SPECIAL, TIES.long(), SCALAR, EMPTY]],
    *[row("median.dim", x, -1) for x in [X, SPECIAL, TIES, SCALAR]],
    row("nanmedian.dim", SPECIAL[::2], 1, True),
    *[row("mode", x, dim) for x in [TIES, TIES.bool(), SCALAR] for dim in [0, -1]],
    *[
        row(f"{prefix}quantile", x, torch.tensor([0, 0.3, 1]), dim, keep, interpolation=how, strides=False)
        for prefix, x in [("", X), ("nan", X.log()), ("", X.log())]
        for dim, keep, how in [
            (None, True, "linear"),
            (1, False, "nearest"),
            (0, True, "midpoint"),
            (2, False, "lower"),
        ]
    ],
    row("quantile.scalar", X, 0.9),
    refused("kthvalue", X, 0),
    refused("median.dim", EMPTY, 1),
    refused("mode", EMPTY, 1),
    refused("quantile.scalar", X, 1.5),
)
def test_order_statistics(call):
    call()


@table(
    *[row("_unique2", x, True, True, True) for x in [TIES, TIES.bool(), TIES.half(), SCALAR, EMPTY, X[0, 0].log()]],
    row("_unique2", TIES),
    row("_unique", TIES.long(), True, True),
    *[row("unique_consecutive", positions(2, 9, 2), True, True, dim) for dim in [None, 0, 1]],
    *[row("unique_dim", positions(2, 9, 2, 1), dim, True, True, True) for dim in [0, 1, -1]],
    row("unique_dim", EMPTY, 1, True, True, True),
    refused("unique_dim", EMPTY, 0),
)
def test_unique(call):
    call()


@table(
    *[row("bucketize.Tensor", x, EDGES, right=right) for x in [TIES, SPECIAL, TIES.long()] for right in [False, True]],
    row("bucketize.Scalar", 3, EDGES, out_int32=True),
    row("bucketize.Scalar", 0.1, torch.tensor([0.1]), right=True),
    row("searchsorted.Tensor", X.sort().values, X * 2, side="right"),
    row("searchsorted.Tensor", X, X * 2, sorter=X.argsort()),
    row("searchsorted.Scalar", torch.tensor([2**53, 2**53 + 1]), 2**53 + 1),
    row("isin.Tensor_Tensor", SPECIAL, SPECIAL[0], invert=True),
    row("isin.Tensor_Tensor", TIES.long(), EDGES),
    row("isin.Tensor_Scalar", TIES, 3),
    row("isin.Scalar_Tensor", 3, EDGES),
    row("bincount", positions(9, 50), None, 12),
    row("bincount", positions(9, 50).to(torch.uint8), distinct(50)),
    row("bincount", positions(9, 0)),
    *[row("histc", x, 7, *bounds) for x in [X, TIES, SCALAR, EMPTY] for bounds in [(), (-1, 6)]],
    refused("searchsorted.Tensor", X, TIES),
    refused("searchsorted.Tensor", EDGES, X, sorter=torch.tensor([0, 1, 2, 4])),
    refused("bincount", torch.tensor([-1])),
    *[row("histc", torch.linspace(-9, 9, 999).to(dtype), 100, -8, 9) for dtype in [torch.float16, torch.bfloat16]],
    refused("histc", SPECIAL),
    refused("histc", X, 0),
)
def test_searching(call):
    call()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [16, 17, 100, 3000])
@pytest.mark.cpu_only("PyTorch leaves the order of ties to the device")
def test_few_or_many_ties_fall_as_in_pytorch(length, dtype):
    generator = torch.Generator().manual_seed(length)
    rows = [torch.randint(kinds, (8, length), generator=generator) for kinds in (1, 3, length, length**2 // 8)]
    # Rising and then falling, which takes an introsort to its depth limit.
    rows.append(torch.minimum(torch.arange(length), torch.arange(length).flip(0))[None])
    for descending in (False, True):
        check("aten::sort", torch.cat(rows).to(dtype), -1, descending)
