"""precision="high" rounds operands to int16, and must keep all that a float product keeps but its last digits."""

import copy
import functools
import itertools
import platform
import random

import modelrun
import pytest
import torch
import torch.nn.functional as F
from exporting import converted, exported, module_of
from modelrun.converter.tensors import to_torch
from profiling import profiled
from torch import nn

pytestmark = [
    pytest.mark.cpu_only("it names the CPU's kernels"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has the integer kernels"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"),
]
HIGH = ["--precision", "high"]
# With VNNI and without, at both widths, as far as this processor goes.
INSTRUCTIONS = [None, "AVX512_CORE", "AVX2_VNNI", "AVX2"]
TF32_ERROR = 6e-4


def relative_error(actual, expected):
    return float((actual.double() - expected).norm() / expected.norm())


def side_by_side(layers, inputs):
    """A package that gives each layer its own input, of any size."""
    module = module_of(
        lambda self, *inputs: tuple(layer(x) for layer, x in zip(self.layers, inputs, strict=True)),
        layers=nn.ModuleList(layers),
    ).requires_grad_(False)
    return module, converted(torch.jit.trace(module, tuple(inputs), check_trace=False), check=False)


class Residual(nn.Module):
    def __init__(self, layer, activation, adds_last):
        super().__init__()
        self.layer, self.activation, self.adds_last = layer, activation, adds_last

    def forward(self, x):
        shortcut = self.layer(x.flip(0))
        return (
            self.activation(self.layer(x)) + shortcut if self.adds_last else self.activation(self.layer(x) + shortcut)
        )


def random_layer(chance, kernel):
    def each(axes, *choices):
        return [chance.choice(choices) for _ in range(axes)]

    if kernel == "gemm":
        layer = nn.Linear(chance.choice([129, 320, 769, 1601]), chance.choice([72, 100, 128, 333]))
        return layer, torch.randn(chance.choice([1, 2, 5, 7, 19, 300]), layer.in_features)
    if kernel == "winograd":
        layer = nn.Conv2d(*each(2, 48, 51, 64, 130), 3, padding=each(2, 0, 1, 2), dilation=each(2, 1, 1, 2))
        return layer, torch.randn(chance.randint(1, 2), layer.in_channels, *each(2, 13, 16, 27))
    axes, groups = chance.choice([1, 2, 2, 3]), chance.choice([1, 1, 2])
    channels = [groups * chance.choice([33, 64, 110]), groups * chance.choice([70, 128, 130])]
    options = {"padding": each(axes, 0, 0, 1), "groups": groups}
    if kernel == "direct":
        options |= {"kernel_size": each(axes, 1, 1, 2, 4), "stride": each(axes, 1, 1, 2), "dilation": each(axes, 1, 2)}
    else:
        options |= {"kernel_size": each(axes, 2, 3), "stride": each(axes, 1, 2)}
    layer = getattr(nn, f"Conv{'Transpose' * (kernel != 'direct')}{axes}d")(*channels, **options)
    return layer, torch.randn(chance.randint(1, 2), channels[0], *each(axes, 7, 8 if axes == 3 else 19))


@pytest.mark.parametrize("kernel", ["gemm", "direct", "direct transposed", "winograd"])
def test_random_layers(kernel):
    chance = random.Random(kernel)
    layers, inputs = zip(*(random_layer(chance, kernel) for _ in range(10)), strict=True)
    blocks = [Residual(layer, chance.choice([nn.ReLU(), nn.SiLU()]), chance.random() < 0.5) for layer in layers]
    module, path = side_by_side(blocks, inputs)
    expected = module(*inputs)
    for instructions in INSTRUCTIONS:
        results, kernels = profiled(path, *inputs, flags=HIGH, instructions=instructions)
        assert set(kernels) == {f"{kernel}, int16"}
        assert max(map(relative_error, results, expected)) < TF32_ERROR * (2 if kernel == "winograd" else 1)
    modules = [modelrun.load(path, threads=threads, precision="high") for threads in (1, 2, 3)]
    first, *others = [to_torch(loaded(*inputs)) for loaded in modules for _ in range(2)]
    torch.testing.assert_close(others, [first] * len(others), rtol=0, atol=0)


LAYERS = {
    "gemm": lambda: nn.Linear(900, 70, bias=False),
    "direct": lambda: nn.Conv2d(100, 70, 3, 2, 1, bias=False),
    "direct transposed": lambda: nn.ConvTranspose2d(100, 70, 3, 2, bias=False),
    "winograd": lambda: nn.Conv2d(100, 70, 3, padding=1, bias=False),
}


def awkward_inputs(noise):
    """The channels come second."""
    places = noise.shape[:1] + (1,) + noise.shape[2:]
    for value in (1e30, -9999.0, torch.nan, torch.inf):
        x = noise.clone()
        x.view(-1)[torch.randint(x.numel(), (6,))] = value * torch.tensor([1, -1]).repeat(3)
        x.movedim(1, -1)[(1,) * (x.dim() - 1)][[0, 1, -1]] = value
        yield x
    yield noise * (torch.rand(places) < 0.1)
    yield noise * 10.0 ** torch.randint(-25, 25, places)


@pytest.mark.parametrize("kernel", LAYERS)
def test_an_output_depends_on_its_own_inputs_alone(kernel):
    layer = LAYERS[kernel]().requires_grad_(False)
    layer.weight[3, 5], layer.weight[4, 0] = 0, 1e-12
    x = torch.cat(list(awkward_inputs(torch.randn(20, 900) if kernel == "gemm" else torch.randn(2, 100, 13, 14))))
    path = side_by_side([layer], [x])[1]
    exact, squares = copy.deepcopy(layer).double(), copy.deepcopy(layer).double()
    squares.weight.fill_(layer.weight.abs().max() ** 2)
    expected, bound = exact(x.double()), squares(x.double() ** 2).sqrt()
    finite = bound.isfinite()
    for instructions in (None, "AVX2"):
        (actual,), kernels = profiled(path, x, flags=HIGH, instructions=instructions)
        assert kernels == [f"{kernel}, int16"]
        torch.testing.assert_close(actual[~finite].double(), expected[~finite], equal_nan=True)
        # Winograd's error follows the patch, whose largest input may be 16 times a window's.
        assert ((actual - expected).abs() <= (0.03 if kernel == "winograd" else 1e-3) * bound)[finite].all()


def test_a_row_gives_the_same_bits_in_any_batch():
    layers = [nn.Linear(800, 70), nn.Conv1d(64, 64, 3), nn.Conv2d(64, 64, 3)]
    inputs = [torch.randn(23, 800), torch.randn(23, 64, 5), torch.randn(23, 64, 9, 9)]
    loaded = modelrun.load(side_by_side(layers, inputs)[1], precision="high")
    together = to_torch(loaded(*inputs))
    for row in (0, 7, 22):
        alone = to_torch(loaded(*(x[row : row + 1] for x in inputs)))
        assert all(torch.equal(own[0], whole[row]) for own, whole in zip(alone, together, strict=True))


def test_a_wide_layer_sums_a_small_image_directly():
    layer = nn.Conv2d(100, 70, 3, padding=1)
    module, path = side_by_side([layer, layer], images := [torch.randn(3, 100, 7, 7), torch.randn(1, 100, 14, 14)])
    results, kernels = profiled(path, *images, flags=HIGH)
    assert kernels == ["direct, int16" if torch.cpu._is_vnni_supported() else "winograd", "winograd, int16"]
    assert profiled(path, *images, flags=HIGH, instructions="AVX2")[1] == ["winograd", "winograd, int16"]
    assert max(map(relative_error, results, module(*images))) < 2 * TF32_ERROR


@pytest.mark.parametrize(("channels", "dilation", "padding"), [(300, 5, 5), (64, 12, 12), (800, 4, 11), (256, 2, 3)])
def test_windows_that_are_mostly_padding(channels, dilation, padding):
    layer = Residual(nn.Conv2d(channels, 70, 3, (1, 2), padding, dilation), nn.SiLU(), True)
    module, path = side_by_side([layer], [x := torch.randn(2, channels, 9, 7)])
    for instructions in INSTRUCTIONS:
        (actual,), kernels = profiled(path, x, flags=HIGH, instructions=instructions)
        assert set(kernels) == {"direct, int16"}
        assert relative_error(actual, module(x)[0]) < TF32_ERROR


def test_inputs_of_very_different_units_all_count():
    """As in a table of raw measurements, whose weights make up for their sizes. One is not used at all."""
    layer, units = nn.Linear(256, 64).requires_grad_(False), 10.0 ** torch.randint(-6, 7, (256,))
    layer.weight /= units
    layer.weight[:, 9], units[9] = 0, 1e30
    x = torch.randn(8, 256) * units
    (actual,), kernels = profiled(exported(layer.eval(), x, check=False), x, flags=HIGH)
    assert kernels == ["gemm, int16"]
    assert relative_error(actual, layer(x)) < TF32_ERROR


def test_no_sum_overflows_when_a_row_matches_a_column():
    layer = nn.Linear(768, 64, bias=False).requires_grad_(False)
    layer.weight.copy_((torch.randint(2, (64, 768)) - 0.5) * 0.0123)
    x = torch.cat([layer.weight, -layer.weight])
    results, kernels = profiled(exported(layer.eval(), x, check=False), x, flags=HIGH)
    assert kernels == ["gemm, int16"]
    assert relative_error(results[0], layer(x)) < TF32_ERROR


def test_weights_that_rounding_would_spoil_stay_floats():
    counting, infinite, causal = nn.Linear(256, 64), nn.Linear(256, 64), nn.Conv2d(64, 64, 3)
    with torch.no_grad():
        counting.weight[7], infinite.weight[0, 0], causal.weight[:, :, 2] = 1, torch.inf, 0
    inputs = [torch.randn(3, 256), torch.randn(3, 256), torch.randn(1, 64, 12, 12)]
    module, path = side_by_side([counting, infinite, causal], inputs)
    results, kernels = profiled(path, *inputs, flags=HIGH)
    assert kernels == ["gemm, packed", "gemm, packed", "winograd"]
    torch.testing.assert_close(results, list(module(*inputs)))


def test_only_a_request_or_a_half_type_rounds():
    layer, x = nn.Linear(256, 64).eval(), torch.randn(3, 256)
    kernels_with = functools.partial(profiled, exported(layer, x, check=False), x)
    assert kernels_with()[1] == kernels_with(flags=HIGH, instructions="SSE41")[1] == ["gemm, packed"]
    assert kernels_with(flags=["--precision", "medium"], instructions="AVX512_CORE_BF16")[1] == ["gemm, int16"]
    for flags in (["--dtype", "float16"], ["--dtype", "bfloat16"]):
        assert kernels_with(flags=flags)[1] == ["gemm, int16"]


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, functools.partial(nn.LSTM, proj_size=100)])
def test_recurrent_layers(kind):
    layer = kind(130, 330, bidirectional=True)
    module = module_of(lambda self, x: self.layer(x)[0], layer=layer).requires_grad_(False)
    path = converted(torch.jit.trace(module, torch.randn(5, 2, 130), check_trace=False), check=False)
    for threads, batch in itertools.product((1, 2), (1, 9)):
        x = torch.randn(5, batch, 130)
        actual = to_torch(modelrun.load(path, threads=threads, precision="high")(x))
        assert 1e-5 < relative_error(actual, module(x)) < TF32_ERROR


def attention_package(causal):
    module = module_of(
        lambda self, q, k, v, mask: F.scaled_dot_product_attention(
            q, k, v, None if causal else mask, is_causal=causal, enable_gqa=True
        )
    )
    example = (*torch.randn(3, 1, 2, 4, 8), torch.zeros(4, 4))
    return module, converted(torch.jit.trace(module, example, check_trace=False), check=False)


@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal):
    module, path = attention_package(causal)
    for queries, keys, depth, value_depth in [(128, 128, 64, 64), (51, 301, 49, 83), (300, 97, 130, 88)]:
        if causal:
            queries, keys = queries + 300, keys + 150
        query, key = torch.randn(2, 4, queries, depth), torch.randn(2, 2, keys, depth)
        # Sums are largest where all the values are alike and lie along one axis, and the weights are even.
        value = torch.randn(2, 2, keys, value_depth)
        value[0, 0], query[0, 0] = torch.eye(value_depth)[0], 0
        operands = query, key, value, torch.randn(queries, keys).masked_fill(torch.arange(keys) < 21, -torch.inf)
        expected = module(*operands)
        for instructions in INSTRUCTIONS:
            (actual,), kernels = profiled(path, *operands, flags=HIGH, instructions=instructions)
            assert kernels == ["flash attention, int16"]
            assert 1e-5 < relative_error(actual, expected) < TF32_ERROR
        halves = to_torch(modelrun.load(path).to("float16")(*operands))
        assert relative_error(halves, expected) < 2 * TF32_ERROR


def test_a_key_that_is_not_seen_changes_nothing():
    loaded = modelrun.load(path := attention_package(causal=True)[1], precision="high")
    (query, key, value), mask = torch.randn(3, 1, 2, 270, 64), torch.zeros(1)
    before = to_torch(loaded(query, key, value, mask))
    key[:, :, 101], value[:, :, 101] = 1e4, 1e9
    assert torch.equal(to_torch(loaded(query, key, value, mask))[:, :, :101], before[:, :, :101])
    key[0, 0, 7, 3], value[0, 1, 9, 5] = torch.nan, torch.inf
    actual, expected = to_torch(loaded(query, key, value, mask)), to_torch(modelrun.load(path)(query, key, value, mask))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kernel", ["gemm", "direct", "direct transposed", "winograd"])
def test_medium_can_take_bfloat16(kernel, monkeypatch):
    monkeypatch.setenv("MODELRUN_FORCE_BFLOAT16", "1")
    layer = LAYERS[kernel]()
    x = torch.randn(7, 900) if kernel == "gemm" else torch.randn(2, 100, 9, 11)
    module, path = side_by_side([Residual(layer, nn.ReLU(), adds_last=False)], [x])
    (actual,), kernels = profiled(path, x, flags=["--precision", "medium"])
    assert set(kernels) == {"oneDNN, bfloat16"}
    assert TF32_ERROR < relative_error(actual, module(x)[0]) < 8 * TF32_ERROR
    x.view(-1)[5] = torch.nan
    assert torch.equal(profiled(path, x, flags=["--precision", "medium"])[0][0].isnan(), module(x)[0].isnan())
    assert all(name.endswith("int16") or name == "winograd" for name in profiled(path, x, flags=HIGH)[1])


def test_a_separable_block():
    module = nn.Sequential(nn.Conv2d(32, 192, 1), nn.ReLU6(), nn.Conv2d(192, 192, 3, groups=192), nn.Conv2d(192, 40, 1))
    x = F.relu(torch.randn(2, 32, 30, 17))
    (actual,), kernels = profiled(exported(module.eval().requires_grad_(False), x, check=False), x, flags=HIGH)
    assert kernels == ["separable"]
    assert 1e-5 < relative_error(actual, module(x)) < TF32_ERROR
