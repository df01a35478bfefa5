"""A fused kernel keeps what a plain sum keeps: each result depends on its own inputs alone, zeros and integers are
exact, and NaN and the infinities reach only the results that read them."""

import copy

import modelrun
import pytest
import torch
import torch.nn.functional as F
from exporting import both_ways, exported, module_of
from modelrun.converter.tensors import to_torch
from profiling import profiled
from torch import nn


def every_call(path, *args):
    """The results with optimisation and without, before and after the weights are packed for good."""
    return [to_torch(loaded(*args)) for loaded in both_ways(path) for _ in range(3)]


def convolution(*args, weight=None, **options):
    layer = nn.Conv2d(*args, bias=False, **options).eval().requires_grad_(False)
    if weight is not None:
        layer.weight.copy_(weight)
    return layer


def separable():
    return nn.Sequential(convolution(16, 48, 1), convolution(48, 48, 3, padding=1, groups=48), convolution(48, 20, 1))


# Each has 16 inputs, no bias, and the kernel that it must reach.
LAYERS = {
    "winograd": (lambda: convolution(16, 24, 3, padding=1), "winograd"),
    "dilated winograd": (lambda: convolution(16, 16, 3, padding=2, dilation=2), "winograd"),
    "strided": (lambda: convolution(16, 19, 3, 2, 1), "direct"),
    "pointwise": (lambda: convolution(16, 70, 1), "direct"),
    "narrow": (lambda: convolution(16, 2, 3, padding=1), "direct"),
    "transposed": (lambda: nn.ConvTranspose2d(16, 5, 3, 2, bias=False).requires_grad_(False), "direct transposed"),
    "depthwise": (lambda: convolution(16, 16, 5, padding=2, groups=16), "depthwise"),
    "small groups": (lambda: convolution(16, 16, 3, padding=1, groups=4), "depthwise"),
    "separable": (separable, "separable"),
}


@pytest.fixture(scope="module", params=LAYERS)
def layer(request):
    torch.manual_seed(0)
    make, kernel = LAYERS[request.param]
    module, image = make().eval(), torch.randn(2, 16, 21, 18)
    path = exported(module, image, check=False)
    assert profiled(path, image)[1] == [kernel]
    return module, path


def awkward_images():
    noise = torch.randn(2, 16, 21, 18)
    for value in (1e30, -9999.0, 300.0, torch.nan, torch.inf):
        image = noise.clone()
        image[0, :, 5, 6], image[0, 3, 16, 0], image[1, 9, 12, 15] = value, value, -value
        yield image
    yield noise * (torch.rand(2, 1, 21, 18) < 0.05)
    yield noise.relu() * (torch.arange(18) > 6) * (torch.arange(21)[:, None] < 10)
    yield noise * 10.0 ** torch.arange(-17, 19, 2)
    yield noise * 1e-30 * (torch.arange(18) % 9 > 4)


def assert_local(actual, module, image, tolerance=5e-6):
    """The error is small beside the inputs that an output reads, and so is zero where they all are."""
    expected = copy.deepcopy(module).double()(image.double())
    magnitudes = copy.deepcopy(module).double()
    for weight in magnitudes.parameters():
        weight.copy_((weight != 0) * weight.abs().max())
    finite = expected.isfinite()
    torch.testing.assert_close(actual[~finite].double(), expected[~finite], equal_nan=True)
    assert ((actual - expected).abs() <= tolerance * magnitudes(image.double().abs()))[finite].all()


def test_an_output_depends_on_its_own_window_alone(layer):
    module, path = layer
    for image in awkward_images():
        for actual in every_call(path, image):
            assert_local(actual, module, image)


@pytest.mark.parametrize("instructions", ["AVX2", "SSE41"])
def test_winograd_on_older_processors(instructions):
    module, images = convolution(16, 19, 3, padding=1), torch.cat(list(awkward_images()))
    (actual,), kernels = profiled(exported(module, images, check=False), images, instructions=instructions)
    assert kernels == ["winograd"]
    assert_local(actual, module, images)


def test_zeros_that_come_from_the_weights_are_exact():
    """Each output reads one input channel, through the taps above and to the left, as in a causal convolution."""
    taps = torch.tensor([[1.0, 1, 1], [1, 0, 0], [0, 0, 0]])
    module = convolution(16, 16, 3, padding=1, weight=torch.randn(16, 16, 3, 3) * torch.eye(16)[..., None, None] * taps)
    image = F.one_hot(torch.randint(16, (1, 14, 14))).permute(0, 3, 1, 2).float().contiguous()
    (actual,), kernels = profiled(exported(module, image, check=False), image)
    assert kernels == ["winograd"]
    assert_local(actual, module, image)


def test_a_mask_is_counted_exactly():
    mask = torch.ones(1, 16, 4, 4)
    mask[..., 1:, 1:] = 0
    module = convolution(16, 16, 3, padding=1, weight=torch.ones(()))
    for actual in every_call(exported(module, mask), mask):
        assert torch.equal(actual, module(mask))
        assert (actual == 0).sum() == 64


def test_a_blank_region_stays_blank_when_it_is_normalized():
    module = module_of(lambda self, x: F.normalize(self.layer(x)), layer=convolution(32, 32, 3, padding=1))
    image = torch.randn(1, 32, 16, 16)
    image[..., 3:14, 5:] = 0
    for actual in every_call(exported(module, image), image):
        assert not actual[..., 4:13, 6:].any()
        torch.testing.assert_close(actual, module(image))


@pytest.mark.parametrize("denominator", [1, 16])
@pytest.mark.parametrize("name", LAYERS)
def test_sums_of_integers_are_exact(name, denominator):
    layer = LAYERS[name][0]()
    for weight in layer.parameters():
        weight.copy_(torch.randint(-2, 3, weight.shape) / denominator)
    module = module_of(lambda self, x: self.layer(x) / 41, layer=layer)
    image = torch.randint(256, (1, 16, 13, 12)).float()
    for actual in every_call(exported(module, image, check=False), image):
        assert torch.equal(actual, module(image))


def test_one_channel_of_integers_among_learned_ones_is_exact():
    module, image = convolution(16, 16, 3), torch.randint(256, (1, 16, 9, 9)).float()
    module.weight[5] = torch.randint(-2, 3, (16, 3, 3))
    for actual in every_call(exported(module, image, check=False), image):
        assert torch.equal(actual[:, 5], module(image)[:, 5])


class Rows(nn.Module):
    """Merged linear layers with ragged widths, a residual, and recurrent layers. No row reads another."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(21, width, bias=False) for width in (1, 19, 70))
        self.last = nn.Linear(21, 21, bias=False)
        self.recurrent = nn.ModuleList(
            kind(21, 19, bias=False, batch_first=True, bidirectional=True) for kind in (nn.LSTM, nn.GRU, nn.RNN)
        )

    def forward(self, x):
        products = [layer(x) for layer in self.layers]
        return [*products, F.relu(self.last(x) + x), *(layer(x)[0] for layer in self.recurrent)]


def test_a_row_depends_on_nothing_else_in_its_batch():
    module, plain = Rows().eval().requires_grad_(False), torch.randn(9, 4, 21)
    path = exported(module, plain, check=False)
    awkward = plain.clone()
    awkward[1, 1, 20], awkward[3, 2, 0], awkward[4, 0, 7], awkward[6] = torch.nan, torch.inf, 1e30, 0
    untouched = [0, 2, 5, 7, 8]
    for results, plain_results in zip(every_call(path, awkward), every_call(path, plain), strict=True):
        for actual, undisturbed, expected in zip(results, plain_results, module(awkward), strict=True):
            torch.testing.assert_close(actual, expected, equal_nan=True)
            assert torch.equal(actual[untouched], undisturbed[untouched])
            assert not actual[6].any()


def test_linear_layers_sum_integers_exactly():
    module, x = nn.Linear(900, 70).eval().requires_grad_(False), torch.randint(256, (13, 900)).float()
    for weight in module.parameters():
        weight.copy_(torch.randint(-9, 10, weight.shape))
    for actual in every_call(exported(module, x), x):
        assert torch.equal(actual, module(x))


def test_a_folded_norm_and_a_residual_keep_zeros_and_infinities():
    module = module_of(
        lambda self, x, y: (self.norm(self.layer(x)) + y).relu(),
        layer=convolution(16, 16, 3, padding=1),
        norm=nn.BatchNorm2d(16).requires_grad_(False),
    )
    module.norm.weight.normal_()[3] = 0
    image, residual = torch.randn(2, 1, 16, 12, 12)
    image[..., 6:, :], residual[..., 6:, :] = 0, 0
    image[0, 2, 1, 1], residual[0, 4, 2, 9], residual[0, 5, 3, 6] = torch.inf, -torch.inf, 1e30
    path = exported(module, image, residual, check=False)
    assert "batch_norm add relu" in modelrun.load(path).forward.optimized_graph
    for actual in every_call(path, image, residual):
        torch.testing.assert_close(actual, module(image, residual), equal_nan=True)
        assert not actual[..., 7:, :].any()
