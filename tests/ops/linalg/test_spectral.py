import pytest
import torch
from conformance.invariants import invariant
from ops.harness import call, check, torch_operator
from ops.rows import distinct, refused, row, table

DTYPES = [torch.float32, torch.float64, torch.complex128]


def normal(*sizes, dtype):
    return torch.randn(sizes, dtype=dtype, generator=torch.Generator().manual_seed(len(sizes)))


def tolerances(dtype):
    return dict.fromkeys(["rtol", "atol"], 5e-4 if dtype == torch.float32 else 1e-9)


def check_up_to_choices(name, matrix, *args):
    ours, theirs = call(f"aten::{name}", matrix, *args), torch_operator(f"aten::{name}")(matrix, *args)
    torch.testing.assert_close(invariant(name, ours), invariant(name, theirs), **tolerances(matrix.dtype))


# 70 is large enough for every blocked and divide-and-conquer path.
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
