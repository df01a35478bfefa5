import modelrun
import pytest
import torch
import torchvision  # noqa: F401  (It registers the operators.)
from ops.harness import call, check, check_error
from ops.images import both_layouts, noise


def boxes(count):
    corners = noise(count, 2) * 10 + 10
    return torch.cat([corners, corners + noise(count, 2, seed=1).abs() * 12], dim=1)


def regions(count):
    return torch.cat([(torch.arange(count) % 2).unsqueeze(1), boxes(count)], dim=1)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_nms(count, threshold):
    check("torchvision::nms", boxes(count), noise(count), threshold)
    check("torchvision::nms", boxes(count).double().round(), noise(count).double().round(), threshold)


@pytest.mark.parametrize(("width", "threshold"), [(5, 0.5), (3, 0.3), (7, 0.7)])
def test_nms_at_the_threshold(width, threshold):
    check("torchvision::nms", torch.tensor([[0.0, 0, 10, 1], [0, 0, width, 1]]), torch.tensor([2.0, 1]), threshold)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_roi_align(sampling_ratio, aligned):
    for x in [*both_layouts(noise(2, 19, 13, 15)), noise(2, 2, 1, 9).double()]:
        for count in (0, 30):
            check("torchvision::roi_align", x, regions(count).to(x.dtype), 0.5, 3, 4, sampling_ratio, aligned)


def test_other_region_poolings():
    x = noise(2, 12, 13, 15)
    check("torchvision::roi_pool", x, regions(30), 0.5, 2, 3)
    check("torchvision::ps_roi_pool", x, regions(30), 0.5, 2, 3)
    check("torchvision::ps_roi_align", x, regions(30), 0.5, 2, 3, -1)


@pytest.mark.parametrize("use_mask", [False, True])
def test_deformable_convolution(use_mask):
    operands = noise(2, 12, 7, 8), noise(4, 6, 3, 2) / 6, noise(2, 36, 4, 6) * 2, noise(2, 18, 4, 6).sigmoid(), noise(4)
    check("torchvision::deform_conv2d", *operands, 2, 1, 1, 0, 1, 2, 2, 3, use_mask)


def test_refusals():
    check_error("torchvision::nms", noise(3, 5), noise(3), 0.5, match="boxes should have")
    check_error("torchvision::nms", boxes(3), noise(4), 0.5, match="same number")
    # torchvision reads outside its input for the first of these, and never ends for the second.
    for region, message in [([2, 0, 0, 1, 1], "names image 2"), ([0, 0, 0, 1e30, 1], "samples")]:
        with pytest.raises(modelrun.Error, match=message):
            call("torchvision::roi_align", noise(2, 1, 4, 4), torch.tensor([region]).float(), 1.0, 2, 2, -1, False)
