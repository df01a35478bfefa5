import mpmath
import pytest
import torch
from ops.harness import call, check
from ops.rows import distinct, numbers, positions, refused, row, table

INF, NAN = torch.inf, torch.nan
POSITIVE = torch.tensor([0, 1e-3, 0.5, 1, 2.5, 19, 21, 300, 5e3, 2e6, 2.001e6, INF, NAN, -1], dtype=torch.float64)
REALS = torch.tensor([-INF, -40.5, -7.25, -1.5, -0.3, 0.2, 1, 6, 24, 26, 1e4, INF, NAN], dtype=torch.float64)
POINTS = distinct(40, 2)


@table(
    *[row(name, POSITIVE[:, None], POSITIVE) for name in ["igamma", "igammac"]],
    row("special_zeta", torch.tensor([[0.5], [1], [1.1], [2], [3], [40]]), REALS[1:-2], rtol=1e-9, atol=1e-12),
    row("special_zeta.self_scalar", 2, numbers(5)),
    *[row("polygamma", order, REALS[1:-2]) for order in range(5)],
    *[row(name, REALS, rtol=1e-10, atol=0) for name in ["special_erfcx", "special_log_ndtr"]],
    row(
        "special_ndtri", torch.tensor([-1, 0, 1e-300, 1e-9, 0.3, 0.5, 0.51, 1 - 1e-12, 1, 2, NAN], dtype=torch.float64)
    ),
    *[
        row("polygamma", 1, torch.tensor([-7, -2, -1, 0, -1.001], dtype=dtype))
        for dtype in (torch.float32, torch.float64)
    ],
    row("mvlgamma", numbers(2, 3, dtype=torch.int64) + 2, 3),
    refused("polygamma", -1, REALS),
    refused("mvlgamma", REALS, 0),
)
def test_special_functions(call):
    call()


@table(
    row("histogram.bin_ct", POINTS, 7),
    row("histogram.bin_ct", numbers(30), 4, range=[0, 8], weight=distinct(30).abs(), density=True),
    row("histogram.bins_tensor", numbers(30), torch.tensor([1.0, 2.0, 6.0])),
    row("histogramdd", POINTS, [3, 4], [-1, 1, 0, 2], None, True),
    row("histogramdd.int_bins", POINTS[:0], 2),
    *[row(name, x) for name in ["cov", "corrcoef"] for x in [POINTS.T, POINTS[:, 0], numbers(3, 5, dtype=torch.int64)]],
    row("cov", POINTS.T, correction=2, fweights=positions(4, 40), aweights=POINTS[:, 0].abs()),
    refused("histogram.bin_ct", POINTS, 0),
    refused("histogramdd", POINTS, [3]),
    refused("cov", POINTS, fweights=torch.tensor([1, -1])),
)
def test_sample_statistics(call):
    call()


ARGUMENTS = torch.cat([torch.linspace(-30, 30, 241), torch.tensor([1e-30, 1e-3, 80, INF, -INF, NAN])]).double()


@pytest.mark.parametrize(
    "name",
    [
        "i0e",
        "i1",
        "i1e",
        "modified_bessel_i0",
        "modified_bessel_i1",
        "modified_bessel_k0",
        "modified_bessel_k1",
        "scaled_modified_bessel_k0",
        "scaled_modified_bessel_k1",
        "spherical_bessel_j0",
    ],
)
def test_bessel_functions(name):
    check(f"aten::special_{name}", ARGUMENTS, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfc", "exp", "i0", "special_erfcx", "special_log_ndtr"])
def test_over_the_whole_range(name, dtype):
    sizes = torch.cat([torch.linspace(0.01, 25, 997), torch.logspace(-30, 30, 61), torch.tensor([0, 1, 2, INF, NAN])])
    x = torch.cat([sizes, -sizes]).to(dtype)
    expected = getattr(torch.ops.aten, name)(x.double()).to(dtype)
    eps = torch.finfo(dtype).eps
    # These two have zeros, beside which an error is not small next to the result.
    atol = 64 * eps if name.endswith("gamma") else torch.finfo(dtype).tiny
    rtol = (
        1024 * eps if dtype == torch.float64 and name in ("digamma", "special_erfcx", "special_log_ndtr") else 16 * eps
    )
    torch.testing.assert_close(call(f"aten::{name}", x), expected, rtol=rtol, atol=atol, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("airy_ai", mpmath.airyai),
        ("bessel_j0", mpmath.j0),
        ("bessel_j1", mpmath.j1),
        ("bessel_y0", lambda x: mpmath.bessely(0, x)),
        ("bessel_y1", lambda x: mpmath.bessely(1, x)),
    ],
)
def test_functions_that_pytorch_has_only_to_single_precision(name, exact):
    result = check(f"aten::special_{name}", ARGUMENTS, rtol=1e-6, atol=2e-6)
    for x, y in list(zip(ARGUMENTS.tolist(), result.tolist(), strict=True))[1:241:7]:
        assert (x <= 0 and "_y" in name) or y == pytest.approx(float(exact(x)), rel=1e-11, abs=1e-12)


@pytest.mark.parametrize(
    "name",
    [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
    + ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"],
)
def test_orthogonal_polynomials(name):
    x, degrees = torch.linspace(-1.5, 1.5, 13).double(), torch.tensor([-3, -0.5, 0, 1, 2.7, 5, 6, 11]).double()
    check(f"aten::special_{name}", x[:, None], degrees, rtol=1e-10, atol=1e-10)
    check(f"aten::special_{name}.n_scalar", x.float(), 3)
