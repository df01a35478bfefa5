import torch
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
