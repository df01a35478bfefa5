import pytest
import torch
from ops.harness import check, check_error
from ops.images import noise

Y = noise(4, 6)
POINTS = noise(6, seed=1).exp().cumsum(0)


@pytest.mark.parametrize("name", ["trapezoid", "trapz", "cumulative_trapezoid"])
def test_integrals(name):
    check(f"aten::{name}.dx", Y, dx=0.5, dim=0)
    check(f"aten::{name}.dx", torch.arange(5))
    check(f"aten::{name}.x", Y, POINTS)
    check(f"aten::{name}.x", Y, noise(4, 6, seed=2), dim=0)
    check_error(f"aten::{name}.x", Y, POINTS[1:], match="one coordinate")


@pytest.mark.parametrize("edge_order", [1, 2])
def test_derivatives(edge_order):
    check("aten::gradient.scalarint", Y, edge_order=edge_order)
    check("aten::gradient.array", Y, dim=[-1], edge_order=edge_order)
    check("aten::gradient.scalarrayarray", Y, spacing=[0.5, 3], dim=[1, 0], edge_order=edge_order)
    check("aten::gradient.tensorarrayint", Y, spacing=[POINTS], dim=1, edge_order=edge_order)
    check_error("aten::gradient.array", Y[:edge_order], dim=[0], edge_order=edge_order, match="at least")
