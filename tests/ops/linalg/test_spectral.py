import modelrun
import numpy as np
import pytest
import torch
from conformance.invariants import invariant
from ops.harness import call, check, torch_operator
from ops.rows import distinct, refused, row, table
from runtime.graphs import packed

DTYPES = [torch.float32, torch.float64, torch.complex128]


def normal(*sizes, dtype):
    return torch.randn(sizes, dtype=dtype, generator=torch.Generator().manual_seed(len(sizes)))


def tolerances(dtype):
    return dict.fromkeys(["rtol", "atol"], 5e-4 if dtype == torch.float32 else 1e-9)


def check_up_to_choices(name, matrix, *args):
    ours, theirs = call(f"aten::{name}", matrix, *args), torch_operator(f"aten::{name}")(matrix, *args)
    torch.testing.assert_close(invariant(name, ours), invariant(name, theirs), **tolerances(matrix.dtype))


# 70 takes more than two panels of reflections.
@pytest.mark.parametrize("side", [0, 1, 3, 70])
@pytest.mark.parametrize("dtype", DTYPES)
def test_decompositions(side, dtype):
    square, tall = normal(2, side, side, dtype=dtype), normal(side + 31, side, dtype=dtype)
    for matrix in (square, tall, tall.mT):
        for is_full in (False, True):
            check_up_to_choices("linalg_svd", matrix, is_full)
        check_up_to_choices("svd", matrix)
    for triangle in "LU":
        check_up_to_choices("linalg_eigh", square, triangle)
        check("aten::linalg_eigvalsh", square, triangle, **tolerances(dtype))
    check_up_to_choices("linalg_eig", square)
    check_up_to_choices("linalg_eigvals", square)


def awkward_matrices(side, dtype):
    a, grades = normal(side, side, dtype=dtype), torch.logspace(0, -40, side, dtype=torch.float64)
    steps = torch.ones(side - 1, dtype=dtype)
    yield from (torch.zeros_like(a), torch.ones_like(a), torch.eye(side, dtype=dtype).flip(0), a[:, :2] @ a[:2])
    yield from (a * grades * grades[:, None], a * grades.flip(0), a * 1e300, a * 1e-300, a.triu(1), steps.diag(1))
    yield (torch.arange(side) - side // 2).abs().diag() + steps.diag(1) + steps.diag(-1)
    yield (torch.arange(side) % 2).diag() + steps.diag(1)
    yield torch.block_diag(a[1:, 1:] * 1e-170, a[:1, :1])


def assert_factors(matrix, product, *orthonormal):
    size = float(matrix.abs().max())
    torch.testing.assert_close(product, matrix, rtol=0, atol=1e-12 * size)
    for q in orthonormal:
        torch.testing.assert_close(q.mH @ q, torch.eye(q.shape[1], dtype=q.dtype), rtol=0, atol=1e-13)


@pytest.mark.parametrize("side", [2, 5, 41])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_awkward_matrices_are_put_together_again(side, dtype):
    for a in awkward_matrices(side, dtype):
        for matrix in (a, torch.cat([a, a, a * 0.5]), torch.cat([a, -a], 1)):
            u, values, vh = call("aten::linalg_svd", matrix, False)
            assert_factors(matrix, (u * values) @ vh, u, vh.mH)
            assert (values >= 0).all() and (values.diff() <= 0).all()
            q, r = call("aten::linalg_qr", matrix)
            assert_factors(matrix, q @ r, q)
        values, vectors = call("aten::linalg_eigh", a + a.mH)
        assert_factors(a + a.mH, (vectors * values) @ vectors.mH, vectors)
        assert (values.diff() >= 0).all()


def test_a_diagonal_matrix_keeps_its_least_values():
    diagonal = torch.tensor([1e-20, -1, 1e-120], dtype=torch.float64).diag()
    for name in ("linalg_svdvals", "linalg_eigvalsh"):
        check(f"aten::{name}", diagonal, rtol=1e-15, atol=0)


def test_a_nan_spoils_only_the_later_columns_of_r():
    a = normal(24, 20, dtype=torch.float64)
    a[15, 11] = torch.nan
    r = call("aten::linalg_qr", a)[1]
    torch.testing.assert_close(r[:11, 12:], torch.linalg.qr(a.nan_to_num())[1][:11, 12:])
    assert r[11, 11:].isnan().all()


def test_eigenvalues_of_a_badly_scaled_matrix():
    scales = 10.0 ** torch.arange(0, 18, 3, dtype=torch.float64)
    check_up_to_choices("linalg_eigvals", normal(6, 6, dtype=torch.float64) * scales / scales[:, None])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", [17, 131])
def test_large_factorisations_follow_lapack(side, dtype):
    a, b, tall = (normal(*sizes, dtype=dtype) for sizes in [(2, side, side), (side, 37), (side + 40, side)])
    positive = a @ a.mH / side + torch.eye(side)
    calls = [("linalg_qr", tall), ("linalg_qr", tall.mT.real), ("geqrf", tall), ("linalg_cholesky", positive)]
    calls += [("linalg_solve", positive, b), ("linalg_solve", positive, b[:, 0]), ("linalg_inv", positive)]
    calls += [("linalg_slogdet", a), ("linalg_lu_factor", a.to(torch.promote_types(dtype, torch.float64)))]
    calls += [("ormqr", *torch.geqrf(tall), tall, True, flag) for flag in (False, True)]
    for name, *arguments in calls:
        check(f"aten::{name}", *arguments, **tolerances(dtype), strides=False)
    positive[1, side - 2, side - 2] = -1
    assert call("aten::linalg_cholesky_ex", positive)[1].tolist() == [0, side - 1]
    a[0, :, 3] = 0
    assert call("aten::linalg_lu_factor_ex", a)[2].tolist() == [4, 0]


@pytest.mark.parametrize("count", [2, 3, 32, 35, 70])
@pytest.mark.parametrize("idle", [0, 1])
def test_reflections_that_go_in_pairs(count, idle):
    a, c = normal(70, count, dtype=torch.float64), normal(70, 83, dtype=torch.float64)
    # A column that is already triangular needs no reflection.
    a[1:, :idle] = 0
    for is_adjoint in (False, True):
        check("aten::ormqr", *torch.geqrf(a), c, True, is_adjoint, rtol=0, atol=1e-13, strides=False)


@pytest.mark.cpu_only("the threads are the host's")
@pytest.mark.parametrize("columns", [52, 56, 61, 131])
def test_reflections_round_alike_on_any_number_of_threads(columns):
    path, a = packed("%y : Tensor, %scales : Tensor = aten::geqrf(%x)"), normal(600, columns, dtype=torch.float64)
    assert np.array_equal(*(modelrun.load(path, threads=threads)(a) for threads in (1, 2)))


@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_least_squares(driver, dtype):
    tall = normal(2, 40, 20, dtype=dtype)
    for a in [tall, tall.mT] + ([torch.cat([tall, tall[..., :3]], -1)] if driver == "gelsd" else []):
        for b in (normal(*a.shape[:2], 3, dtype=dtype), normal(*a.shape[:2], dtype=dtype)):
            check("aten::linalg_lstsq", a, b, 1e-4, driver=driver, **tolerances(dtype), strides=False)


SINGULAR = torch.tensor([[1.0, 2.0], [2.0, 4.0]])


@table(
    row("linalg_matrix_rank.atol_rtol_float", torch.stack([SINGULAR, torch.eye(2)])),
    row("linalg_matrix_rank", distinct(5, 3), 1.5),
    *[row("linalg_cond", distinct(3, 4, 4), order, rtol=1e-4, atol=0) for order in (None, -2, 1, -torch.inf)],
    row("linalg_cond.p_str", SINGULAR, "fro"),
    row("linalg_tensorinv", distinct(4, 2, 2), 1, rtol=1e-4, atol=1e-5),
    row("linalg_tensorsolve", distinct(2, 3, 6), distinct(2, 3), rtol=1e-4, atol=1e-5),
    *[row("linalg_matrix_norm", distinct(5, 0), order) for order in (1, 2, torch.inf)],
    row("linalg_vander", distinct(2, 3), N=4),
    refused("linalg_svd", SINGULAR * torch.nan, match="non-finite"),
    refused("linalg_eigh", distinct(2, 3)),
    refused("linalg_lstsq", SINGULAR, distinct(3, 1)),
    refused("linalg_lstsq", SINGULAR, SINGULAR, driver="other"),
)
def test_ranks_conditions_and_refusals(call):
    call()
