import random

import modelrun
import pytest
import torch
from exporting import converted, module_of
from ops.harness import call, check, check_error
from profiling import profiled

CLOSE = {"rtol": 1e-5, "atol": 1e-4}


def random_problem(seed, dtype=torch.float32):
    """Arguments for aten::convolution, over every rank and kind."""
    chance = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)
    axes, transposed, groups = chance.randint(1, 3), chance.random() < 0.4, chance.choice([1, 1, 2, 5, 16])
    inputs, outputs = (chance.choice([1, 3, 8] if groups < 16 else [1, 1, 2]) for _ in range(2))
    kernel, stride, dilation = ([chance.randint(1, most) for _ in range(axes)] for most in (3, 3, 2))
    padding = [chance.randint(0, 2) for _ in range(axes)]
    extra = [chance.randrange(max(pair)) if transposed else 0 for pair in zip(stride, dilation, strict=True)]
    size = [chance.randint(5, 8) for _ in range(axes)]

    def values(*sizes):
        if dtype.is_floating_point or dtype.is_complex:
            return torch.randn(sizes, generator=generator, dtype=dtype)
        return torch.randint(-9, 9, sizes, generator=generator, dtype=dtype)

    channels = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
    bias = values(outputs * groups) if chance.random() < 0.7 else None
    image = values(chance.randint(1, 2), inputs * groups, *size)
    return image, values(*channels, *kernel), bias, stride, padding, dilation, transposed, extra, groups


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_random_problems(dtype):
    for seed in range(60):
        check("aten::convolution", *random_problem(seed, dtype), **CLOSE)


@pytest.mark.cpu_only("it names the CPU's kernels")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("instructions", [None, "AVX2"])
def test_random_problems_with_constant_weights(instructions):
    """An optimised model prepares its weights, and so runs other kernels than the operator alone does."""
    problems = [random_problem(seed) for seed in range(60)]
    for padding, dilation in [(0, 1), (2, 2)]:
        operands = torch.randn(2, 17, 7, 9), torch.randn(18, 17, 3, 3), torch.randn(18)
        problems.append((*operands, [1, 1], [padding, 1], [dilation, 1], False, [0, 0], 1))
    module = module_of(
        lambda self, *images: tuple(torch.convolution(x, *rest[1:]) for x, rest in zip(images, problems, strict=True))
    )
    images = [problem[0] for problem in problems]
    path = converted(torch.jit.trace(module, images, check_trace=False), check=False)
    results, kernels = profiled(path, *images, instructions=instructions)
    torch.testing.assert_close(results, list(module(*images)), **CLOSE)
    assert {"direct", "direct transposed", "depthwise", "winograd"} <= set(kernels)


def test_time_batch_channel_order():
    check("aten::conv_tbc", torch.randn(7, 2, 3), torch.randn(3, 3, 4), torch.randn(4), 1)


def test_int64_is_exact():
    check("aten::conv1d", torch.tensor([[[2**53, 1, 1]]]), torch.tensor([[[1, 1]]]), torch.tensor([2]))
    for seed in range(20):
        problem = random_problem(seed, torch.int64)
        widened = [value.double() if isinstance(value, torch.Tensor) else value for value in problem]
        assert torch.equal(call("aten::convolution", *problem), torch.convolution(*widened).long())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_gpu_sums_half_types_in_float32_and_may_round_before_the_bias(dtype):
    for seed in range(15):
        problem = random_problem(seed, dtype)
        image, weight, bias, *rest = [value.float() if isinstance(value, torch.Tensor) else value for value in problem]
        sums, expected = (torch.convolution(image, weight, added, *rest) for added in (None, bias))
        two_roundings = torch.finfo(dtype).eps / 2 * (sums.abs() + expected.abs())
        assert ((call("aten::convolution", *problem).float() - expected).abs() <= two_roundings + 1e-5).all()


@pytest.mark.cpu_only("it rounds once")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_sum_in_float32(dtype):
    for seed in range(15):
        problem = random_problem(seed, dtype)
        widened = [value.float() if isinstance(value, torch.Tensor) else value for value in problem]
        torch.testing.assert_close(call("aten::convolution", *problem), torch.convolution(*widened).to(dtype))


def test_complex():
    image, weight = torch.randn(2, 4, 6, 5, dtype=torch.cfloat), torch.randn(4, 2, 3, 2, dtype=torch.cfloat)
    bias = torch.randn(4, dtype=torch.cfloat)
    check("aten::conv2d", image, weight, bias, [2, 1], [1, 1], [1, 1], 2, **CLOSE)
    check("aten::conv_transpose2d.input", image, weight, bias, [2, 1], groups=2, **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_backward(dtype):
    for seed in range(30):
        image, weight, bias, *geometry = random_problem(seed, dtype)
        gradient = torch.randn_like(torch.convolution(image, weight, bias, *geometry))
        arguments = gradient, image, weight, [gradient.shape[1]], *geometry
        check("aten::convolution_backward", *arguments, [True] * 3, rtol=1e-4, atol=1e-3, noncontiguous=False)
    assert call("aten::convolution_backward", *arguments, [False, True, False])[::2] == (None, None)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (0,), (2,)])
def test_named_forms(axes, batch):
    image, weight, bias = torch.randn(*batch, 4, *[6] * axes), torch.randn(4, 4, *[2] * axes), torch.randn(4)
    check(f"aten::conv{axes}d", image, weight, **CLOSE)
    check(f"aten::conv{axes}d", image, weight, bias, [2], [1], [2], **CLOSE)
    for padding in ("valid", "same"):
        check(f"aten::conv{axes}d.padding", image, weight, bias, [1], padding, [3], **CLOSE)
    check(f"aten::conv_transpose{axes}d" + ".input" * (axes > 1), image, weight, bias, [2], [1], [1], **CLOSE)


def test_private_forms():
    problem = random_problem(1)
    check("aten::_convolution", *problem, False, False, True, True, **CLOSE)
    check("aten::_convolution.deprecated", *problem, False, False, True, **CLOSE)
    check("aten::_convolution_mode", torch.randn(1, 2, 7), torch.randn(3, 2, 3), None, [1], "same", [1], 1, **CLOSE)


def test_result_is_channels_last_if_either_operand_is():
    image, weight = torch.randn(2, 4, 6, 6), torch.randn(5, 4, 3, 3)
    check("aten::conv2d", image.to(memory_format=torch.channels_last), weight, **CLOSE)
    check("aten::conv2d", image, weight.to(memory_format=torch.channels_last), **CLOSE)
    check("aten::conv1d", torch.randn(2, 9, 4).transpose(1, 2), torch.randn(5, 4, 3), **CLOSE)


def test_nan_reaches_only_its_windows():
    image = torch.randn(1, 2, 6, 6)
    image[0, 0, 0, 0], image[0, 1, 5, 5] = torch.nan, torch.inf
    check("aten::conv2d", image, torch.randn(3, 2, 3, 3), **CLOSE)


def test_float32_keeps_its_precision():
    image = torch.full((1, 64, 8, 8), 1 + 2**-12)
    assert torch.equal(call("aten::conv2d", image, torch.eye(64).view(64, 64, 1, 1)), image)


def test_no_channels():
    check("aten::conv2d", torch.ones(2, 0, 5, 5), torch.ones(3, 0, 3, 3))


def test_a_repeated_problem_makes_no_kernel():
    problem = random_problem(3)
    call("aten::convolution", *problem)
    before = modelrun.counters()["kernels_created"]
    call("aten::convolution", *problem)
    assert modelrun.counters()["kernels_created"] == before


@pytest.mark.parametrize(
    ("image", "weight", "options", "message"),
    [
        ((1, 3, 5, 5), (4, 2, 3, 3), {}, "to have 2 channels, but got 3"),
        ((1, 2, 2, 5), (4, 2, 3, 3), {}, "Kernel size can't be greater"),
        ((5, 5), (4, 2, 3, 3), {}, r"Expected 3D \(unbatched\) or 4D"),
        ((1, 2, 5, 5), (4, 2, 3), {"stride": [1], "padding": [0], "dilation": [1]}, "Expected 3-dimensional input"),
        ((1, 2, 5, 5), (4, 2), {}, "at least three dimensions"),
        ((1, 2, 5, 5), (4, 2, 0, 3), {}, "kernel size should be greater than zero"),
        ((1, 2, 0, 5), (4, 2, 1, 1), {"padding": [1]}, "Only zero batch or zero channel"),
        ((1, 4, 5, 5), (3, 2, 3, 3), {"groups": 2}, "divisible by 2"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"groups": 0}, "non-positive groups"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"stride": [0]}, "non-positive stride"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"stride": [1, 1, 1]}, "expected stride to be"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"padding": [-1]}, "negative padding"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"dilation": [0]}, "dilation should be greater"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"bias": torch.ones(3)}, "expected bias to be 1-dimensional with 4"),
        ((1, 2, 5, 5), (4, 2, 3, 3), {"bias": torch.ones(4).double()}, "should be the same"),
    ],
)
def test_bad_operands(image, weight, options, message):
    check_error("aten::conv2d", torch.ones(image), torch.ones(weight), **options, match=message)


def test_bad_options():
    image, weight = torch.ones(1, 2, 4), torch.ones(2, 2, 3)
    check_error("aten::conv1d", image.double(), weight, match="should be the same")
    check_error("aten::conv1d.padding", image, weight, None, [2], "same", match="strided")
    check_error("aten::conv1d.padding", image, weight, None, [1], "full", match="Invalid padding")
    check_error("aten::conv_transpose1d", image, weight, None, [2], [0], [2], match="output padding must be smaller")
    check_error("aten::conv_transpose1d", image, weight, None, [1], [5], match="too small")
    with pytest.raises(modelrun.Error, match="overflow"):
        call("aten::conv1d", image, weight, None, [1], [2**62])
