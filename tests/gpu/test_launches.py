"""What a call asks of the GPU, by the count, and what it does when a library or a capture fails."""

import gc

import modelrun
import pytest
import torch
from exporting import exported
from gpu.moving import assert_close, on_gpu, to_gpu, to_host
from modelrun.converter.tensors import to_torch
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.gpu


@pytest.fixture
def failing(request, monkeypatch):
    """Makes one part of the simulated GPU fail, until it is given another name."""
    if request.config.getoption("device") != "simulated":
        pytest.skip("only the simulated GPU fails on request")
    return lambda part: monkeypatch.setenv("MODELRUN_SIMULATED_FAILURE", part)


def layers(x, mask):
    for _ in range(3):
        x = F.scaled_dot_product_attention(x, x, x, mask)
    return x


def changes_its_mask(x, mask):
    mask = mask.clone()
    x = F.scaled_dot_product_attention(x, x, x, mask)
    return F.scaled_dot_product_attention(x, x, x, mask.logical_not_())


def operands(length):
    return torch.randn(1, 2, length, 8).half(), torch.rand(length, length) < 0.6


def assert_attends(function, actual, x, mask):
    torch.testing.assert_close(to_host(actual).float(), function(x.float(), mask), atol=1e-2, rtol=1e-2)


def test_half_attention_is_compiled_only_for_a_length_that_comes_again(tmp_path, growth):
    loaded = on_gpu(layers, tmp_path)
    growth()
    for length in range(41, 46):
        x, mask = operands(length)
        assert_attends(layers, loaded(*to_gpu((x, mask))), x, mask)
    assert growth()["kernels_created"] == 0
    for _ in range(2):
        x, mask = operands(43)
        assert_attends(layers, loaded(*to_gpu((x, mask))), x, mask)
    grown = growth()
    assert (grown["kernels_created"], grown["graphs_captured"], grown["graphs_replayed"]) == (1, 1, 2)


def test_a_mask_is_converted_once_for_all_layers_unless_it_changes(tmp_path, growth):
    x, mask = operands(24)
    moved, loaded = to_gpu((x, mask)), on_gpu(layers, tmp_path, optimize=False)
    loaded(*moved)
    growth()
    result = loaded(*moved)
    # Each layer has cuDNN's kernel, and ours for the rows that see no key.
    assert growth()["kernels_launched"] == 1 + 3 * 2
    assert_attends(layers, result, x, mask)
    loaded = on_gpu(changes_its_mask, tmp_path)
    for _ in range(3):
        assert_attends(changes_its_mask, loaded(*moved), x, mask)


@pytest.mark.parametrize(("keys", "launches"), [(100, 1), (1024, 2)])
def test_one_query_shares_out_only_a_long_cache(keys, launches, growth):
    query, cache = torch.randn(1, 12, 1, 64), torch.randn(1, 12, keys, 64)
    moved = to_gpu((query, cache, cache))
    growth()
    result = modelrun.call_op("aten::scaled_dot_product_attention", *moved)
    assert growth()["kernels_launched"] == launches
    assert_close(result, F.scaled_dot_product_attention(query, cache, cache))


class Projections(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query, self.key, self.value = nn.Linear(width, 72), nn.Linear(width, 35, bias=False), nn.Linear(width, 67)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        return self.query(x), F.silu(self.key(x)), self.value(x), F.relu(self.out(-x) + x)


@pytest.mark.parametrize(("quantize", "width"), [(None, 131), ("int8", 160), ("int4", 160), ("w8a8", 128)])
def test_layers_that_share_a_few_rows_are_one_launch(quantize, width, growth, monkeypatch):
    monkeypatch.setenv("MODELRUN_GPU_NO_GRAPHS", "1")
    rows = torch.export.Dim("rows")
    path = exported(
        Projections(width).eval(), torch.randn(9, width), dynamic=[{0: rows}], quantize=quantize, check=False
    )
    plain, loaded = modelrun.load(path, optimize=False), modelrun.load(path).to("cuda")
    for count in (9, 5, 4, 3, 1):
        x = torch.randn(width, count).t() if count == 3 else torch.randn(count, width)
        for _ in range(2):
            assert_close(loaded(to_gpu(x)), to_torch(plain(x)), atol=1e-4, rtol=1e-4)
    x = to_gpu(torch.randn(2, width))
    loaded(x)
    growth()
    loaded(x)
    # The others are the negation and the last layer, whose ReLU the simulated library leaves to us.
    assert growth()["kernels_launched"] == (3 if quantize in ("int8", "int4") else 4)
    halves = to_host(loaded.to("float16")(x))
    torch.testing.assert_close(halves, to_torch(plain(to_host(x))), atol=1e-2, rtol=1e-2, check_dtype=False)


class Heads(nn.Module):
    """Takes its projections apart as attention does, or hands one of them out."""

    def __init__(self, returns_query):
        super().__init__()
        self.query, self.key, self.value = nn.Linear(32, 32), nn.Linear(32, 16, bias=False), nn.Linear(32, 16)
        self.returns_query = returns_query

    def forward(self, x):
        query, key, value = (layer(x) for layer in (self.query, self.key, self.value))
        heads = [part.view(2, 40, -1, 8).transpose(1, 2) for part in (query, key, value)]
        attended = F.scaled_dot_product_attention(*heads, enable_gqa=True)
        return (attended, query) if self.returns_query else (attended,)


@pytest.mark.parametrize(("returns_query", "launches"), [(False, 2), (True, 4)])
def test_layers_that_share_many_rows_are_one_product(returns_query, launches, growth, monkeypatch):
    monkeypatch.setenv("MODELRUN_GPU_NO_GRAPHS", "1")
    module, x = Heads(returns_query).eval(), torch.randn(2, 40, 32)
    loaded, moved = modelrun.load(exported(module, x, check=False)).to("cuda"), to_gpu(x)
    loaded(moved)
    growth()
    results = loaded(moved)
    assert growth()["kernels_launched"] == launches
    assert_close(results, tuple(part.detach() for part in module(x)))
    assert not returns_query or results[1].stride() == (40 * 32, 32, 1)


def keeps_a_cache(keys, values, length, key, value):
    place = torch.arange(1, device=length.device) + length
    length.add_(1)
    keys.index_copy_(1, place, key)
    values.index_copy_(1, place, value)
    return place


def test_small_steps_share_a_launch(tmp_path, growth):
    loaded = on_gpu(keeps_a_cache, tmp_path)
    operands = [torch.zeros(12, 3, 64), torch.zeros(12, 3, 64), torch.tensor(1), *torch.randn(2, 12, 1, 64)]
    moved = to_gpu(operands)
    for _ in range(2):
        growth()
        place = loaded(*moved)
        assert growth()["kernels_launched"] == 1
        assert_close([place, *moved], [keeps_a_cache(*operands), *operands])
    with pytest.raises(modelrun.Error, match="index 3 is out of bounds"):
        loaded(*moved)
    assert_close(moved[:2], operands[:2])


def test_a_small_float32_convolution_is_one_product(tmp_path, growth, monkeypatch):
    monkeypatch.setenv("MODELRUN_GPU_NO_GRAPHS", "1")
    layer = nn.Conv3d(6, 8, (2, 3, 3), stride=(1, 2, 1), padding=(1, 1, 2), dilation=(1, 1, 2))
    x = torch.randn(2, 6, 3, 7, 5).contiguous(memory_format=torch.channels_last_3d)
    loaded, moved = on_gpu(layer, tmp_path), to_gpu(x)
    loaded(moved)
    growth()
    result = loaded(moved)
    # Gathering the windows, the product, and the copy that gives the caller PyTorch's order.
    assert growth()["kernels_launched"] <= 3
    assert_close(result, layer(x).detach())


@pytest.mark.parametrize("is_tuned", [True, False])
@pytest.mark.parametrize("is_captured", [True, False])
def test_the_fastest_plan_is_kept(is_tuned, is_captured, tmp_path, growth, failing, monkeypatch):
    if not is_tuned:
        monkeypatch.setenv("MODELRUN_GPU_NO_TUNING", "1")
    layer, x = nn.Sequential(nn.Linear(19, 23), nn.ReLU()), torch.randn(29 + 2 * is_tuned + is_captured, 19)
    failing("heuristics")
    loaded = on_gpu(layer, tmp_path, optimize=is_captured)
    for _ in range(3):
        assert_close(loaded(to_gpu(x)), layer(x).detach())
    failing("plans but the fastest")
    growth()
    assert_close(on_gpu(layer, tmp_path, optimize=is_captured)(to_gpu(x)), layer(x).detach())
    assert (growth()["host_fallbacks"] == 0) == is_tuned


def test_int8_weights_stay_small(growth):
    path = exported(nn.Linear(512, 512).eval(), torch.randn(9, 512), quantize="int8", check=False)
    gc.collect()
    growth()
    loaded, x = modelrun.load(path).to("cuda"), to_gpu(torch.randn(9, 512))
    loaded(x)
    assert growth()["bytes_in_use"] < 1.5 * 512 * 512


def test_a_scan_is_one_launch(growth):
    x = to_gpu(torch.ones(4, 1000, 3))
    growth()
    modelrun.call_op("aten::cumsum", x, 1)
    assert growth()["kernels_launched"] == 1


@pytest.mark.parametrize(
    ("layer", "sizes"), [(nn.Linear(11, 13), (17, 11)), (nn.Conv2d(3, 5, 3), (1, 3, 11, 13))], ids=["linear", "3x3"]
)
def test_a_cached_plan_that_fails_gives_way(layer, sizes, tmp_path, failing):
    x = torch.randn(sizes)
    assert_close(on_gpu(layer, tmp_path)(to_gpu(x)), layer(x).detach())
    failing("plan")
    loaded = on_gpu(layer, tmp_path)
    for _ in range(3):
        assert_close(loaded(to_gpu(x)), layer(x).detach())


def test_a_capture_that_fails_is_tried_again(tmp_path, growth, failing):
    loaded, x = on_gpu(nn.Tanh(), tmp_path), torch.randn(5)
    failing("capture")
    for _ in range(4):
        assert_close(loaded(to_gpu(x)), x.tanh())
    assert growth()["graphs_captured"] == 0
    failing("nothing")
    for _ in range(4):
        assert_close(loaded(to_gpu(x)), x.tanh())
    assert growth()["graphs_captured"] == 1


def test_graphs_can_be_turned_off(tmp_path, growth, monkeypatch):
    monkeypatch.setenv("MODELRUN_GPU_NO_GRAPHS", "1")
    loaded, x = on_gpu(nn.Tanh(), tmp_path), torch.randn(5)
    for _ in range(3):
        assert_close(loaded(to_gpu(x)), x.tanh())
    assert growth()["graphs_captured"] == 0
