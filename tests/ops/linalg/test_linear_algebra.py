import pytest
import torch
from ops.harness import check
from ops.rows import distinct, refused, row, table

SINGULAR = torch.tensor([[1.0, 2.0], [2.0, 4.0]])


def calls(dtype):
    generator = torch.Generator().manual_seed(3)
    a, b, tall = (torch.randn(sizes, dtype=dtype, generator=generator) for sizes in [(2, 4, 4), (4, 3), (2, 5, 3)])
    a += 2 * torch.eye(4)
    positive = a @ a.mH + torch.eye(4)
    lu, pivots = torch.linalg.lu_factor(a)
    vectors, scales = torch.geqrf(tall)
    for name in ["linalg_inv", "linalg_det", "linalg_slogdet", "logdet", "matrix_exp", "linalg_inv_ex"]:
        yield from [(name, [a], {}), (name, [a[:0]], {}), (name, [a[:, :0, :0]], {})]
    for name in ["linalg_lu", "linalg_lu_factor", "linalg_qr", "geqrf", "linalg_svdvals", "pinverse"]:
        yield from [(name, [tall], {}), (name, [tall.mT], {}), (name, [tall[:, :0]], {})]
    yield from [("linalg_qr", [tall, mode], {}) for mode in ["complete", "r"]]
    yield from [("linalg_solve", [a, right], {}) for right in [b, b[:, 0], a[:, 0]]]
    yield from [("matrix_power", [a, n], {}) for n in [-2, 0, 1, 5]]
    yield "linalg_solve", [a, b.mT], {"left": False}
    yield "nuclear_norm.dim", [tall, [2, 0], True], {}
    yield from [("linalg_matrix_norm", [tall, order, [2, 0]], {}) for order in [2, -2]]
    yield "linalg_multi_dot", [[a[0, 0], a[1], b]], {}
    yield "linalg_vecdot", [a, b[:, 0]], {}
    yield "linalg_householder_product", [vectors, scales], {}
    yield "linalg_pinv", [torch.cat([b, b], 1), 1e-4], {}
    for square in [positive.tril(), a, a[0, :0]]:
        yield "linalg_pinv.atol_rtol_float", [square], {"hermitian": True}
    for flag in [False, True]:
        factor = torch.linalg.cholesky(positive, upper=flag)
        yield "linalg_cholesky", [positive], {"upper": flag}
        yield "cholesky_solve", [b, factor, flag], {}
        yield "cholesky_inverse", [factor, flag], {}
        for left in [False, True]:
            yield "linalg_lu_solve", [lu, pivots, b if left else b.mT], {"left": left, "adjoint": flag}
            yield "linalg_solve_triangular", [a, b if left else b.mT], {"left": left, "upper": flag}
            yield "triangular_solve", [b, a, flag, left, left], {}
            yield "ormqr", [vectors, scales, tall if left else tall.mT, left, flag], {}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128])
def test_results_equal_pytorchs(dtype):
    tolerance = 1e-4 if dtype == torch.float32 else 1e-9
    for name, args, kwargs in calls(dtype):
        check(f"aten::{name}", *args, **kwargs, rtol=tolerance, atol=tolerance, strides=False)


@table(
    row("linalg_det", SINGULAR),
    row("linalg_slogdet", SINGULAR),
    row("linalg_lu_factor_ex", SINGULAR),
    row("linalg_inv", distinct(2, 2) + 3 * torch.eye(2)),
    refused("linalg_inv", SINGULAR, match="singular"),
    refused("linalg_inv", distinct(2, 3)),
    refused("linalg_det", SINGULAR.long()),
    refused("linalg_cholesky", -SINGULAR, match="not positive-definite"),
    refused("linalg_solve", distinct(3, 3), distinct(2, 2)),
    refused("linalg_lu_solve", SINGULAR, torch.tensor([3, 1], dtype=torch.int32), SINGULAR, match="pivots"),
    refused("ormqr", SINGULAR, distinct(3), SINGULAR),
)
def test_singular_and_invalid_inputs(call):
    call()
