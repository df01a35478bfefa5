import pytest
import torch
from ops.harness import check, check_error
from ops.images import both_layouts, noise

LINEAR, NEAREST, CUBIC = range(3)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("border", range(3))
@pytest.mark.parametrize("interpolation", range(3))
def test_modes(interpolation, border, align_corners):
    modes = (interpolation, border, align_corners)
    for x in [*both_layouts(noise(2, 19, 5, 7)), noise(2, 1, 1, 4), noise(2, 3, 9, 4), noise(2, 3, 6, 5).double()]:
        check("aten::grid_sampler", x, noise(2, 6, 9, 2).to(x.dtype) * 1.5, *modes)
    if interpolation != CUBIC:
        check("aten::grid_sampler_3d", noise(2, 3, 4, 5, 6), noise(2, 3, 4, 5, 3) * 1.5, *modes)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("border", range(3))
def test_nearest_breaks_ties_as_pytorch_does(border, align_corners):
    grid = torch.cartesian_prod(torch.linspace(-1, 1, 21), torch.linspace(-1, 1, 25)).view(1, 21, 25, 2)
    check("aten::grid_sampler_2d", noise(1, 2, 12, 10), grid, NEAREST, border, align_corners)


@pytest.mark.parametrize("border", [0, 1])
@pytest.mark.parametrize("interpolation", [LINEAR, NEAREST])
@pytest.mark.parametrize("channels", [2, 20])
def test_coordinates_far_outside(interpolation, border, channels):
    values = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e30, 0.1])
    check(
        "aten::grid_sampler",
        noise(1, channels, 3, 4),
        torch.cartesian_prod(values, values).view(1, 6, 6, 2),
        interpolation,
        border,
        False,
    )


@pytest.mark.parametrize("align_corners", [False, True])
def test_affine_grid(align_corners):
    check("aten::affine_grid_generator", noise(2, 2, 3), [2, 3, 4, 5], align_corners)
    check("aten::affine_grid_generator", noise(2, 3, 4).double(), [2, 3, 4, 1, 6], align_corners)


def test_empty_and_refusals():
    check("aten::grid_sampler", noise(0, 2, 3, 4), noise(0, 2, 2, 2), 0, 0, False)
    check_error("aten::grid_sampler", noise(1, 2, 3, 4), noise(2, 2, 2, 2), 0, 0, False, match="batch size")
    check_error("aten::grid_sampler", noise(1, 2, 0, 4), noise(1, 2, 2, 2), 0, 0, False, match="non-empty")
    check_error("aten::grid_sampler", noise(1, 2, 3, 4), noise(1, 2, 2, 2).double(), 0, 0, False, match="float64")
    check_error("aten::affine_grid_generator", noise(2, 2, 2), [2, 3, 4, 5], False, match="affine matrices")
