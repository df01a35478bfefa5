"""Cases at which the GPU backend changes its way of working, which the operators' own tests have no reason to try."""

import math

import modelrun
import pytest
import torch
from gpu.moving import assert_close, on_gpu, to_gpu, to_host
from ops.harness import call, check
from torch import nn

from tools.gpu_check import short_case

pytestmark = pytest.mark.gpu
TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 4e-2}
every_float = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


class Block(nn.Module):
    def __init__(self, layer, activation, residual):
        super().__init__()
        self.layer, self.activation, self.residual = layer, activation, residual

    def forward(self, x):
        if self.residual == "first":
            return self.activation(self.layer(x) + x * 2)
        y = self.activation(self.layer(x))
        return y + x if self.residual == "last" else y


LAYERS = {
    "linear": (lambda: nn.Linear(8, 8), (3, 8)),
    "3x3": (lambda: nn.Conv2d(8, 8, 3, padding=1), (2, 8, 5, 4)),
    "1x1": (lambda: nn.Conv2d(8, 8, 1), (2, 8, 5, 4)),
    "unbiased": (lambda: nn.Conv1d(6, 6, 3, padding=1, bias=False), (2, 6, 5)),
    "depthwise": (lambda: nn.Conv2d(6, 6, 3, padding=1, groups=6), (2, 6, 5, 4)),
    "dilated": (lambda: nn.Conv2d(6, 6, 3, padding=2, dilation=2, groups=2), (2, 6, 5, 4)),
    "volume": (lambda: nn.Conv3d(3, 3, 3, padding=1), (2, 3, 2, 3, 4)),
    "transposed": (
        lambda: nn.Sequential(nn.ConvTranspose2d(6, 6, 3, padding=1, groups=2), nn.BatchNorm2d(6, affine=True)),
        (2, 6, 5, 4),
    ),
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(
    ("activation", "residual"),
    [(nn.ReLU(), "first"), (nn.ReLU(), "last"), (nn.ReLU6(), "first"), (nn.GELU("tanh"), "none")],
    ids=["add-relu", "relu-add", "add-relu6", "gelu"],
)
def test_epilogues_in_every_dtype_keep_nan(kind, activation, residual, tmp_path):
    make, sizes = LAYERS[kind]
    module, x = Block(make(), activation, residual).eval().requires_grad_(False), torch.randn(sizes)
    for parameter in module.parameters():
        parameter += 0.1 * torch.rand_like(parameter)
    x.view(-1)[0] = math.nan
    loaded = on_gpu(module, tmp_path)
    for dtype, tolerance in TOLERANCES.items():
        loaded.to(dtype)
        for _ in range(2):
            torch.testing.assert_close(
                to_host(loaded(to_gpu(x))).float(), module(x), atol=2 * tolerance, rtol=tolerance, equal_nan=True
            )


def product_and_convolutions(x, identity):
    images, centre = x.t().reshape(1, 64, 8, 8), identity.view(64, 64, 1, 1)
    return x @ identity, torch.conv2d(images, centre), torch.conv2d(images, torch.constant_pad_nd(centre, [1, 1, 1, 1]))


def test_float32_is_rounded_to_tf32_only_on_request(tmp_path, request):
    operands = to_gpu((torch.full((64, 64), 1 + 2**-12), torch.eye(64)))
    for result in to_host(on_gpu(product_and_convolutions, tmp_path)(*operands)):
        assert (result == 1 + 2**-12).all()
    # A real library may round, and need not.
    allowed = [1] if request.config.getoption("device") == "simulated" else [1, 1 + 2**-12]
    product = to_host(on_gpu(product_and_convolutions, tmp_path, precision="high")(*operands))[0]
    assert torch.isin(product, torch.tensor(allowed, dtype=torch.float32)).all()


def mask_of(kind, queries, keys, dtype):
    visible = torch.rand(2, 1, queries, keys) < 0.7
    visible[..., 0, :] = False
    visible[1, ..., : keys // 2] = False
    if kind == "bool":
        return visible
    hidden = {"infinite": -math.inf, "lowest": torch.finfo(torch.bfloat16).min if dtype != torch.float16 else -1e4}[
        kind
    ]
    return torch.randn(visible.shape).masked_fill(~visible, hidden).to(dtype)


@every_float
@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "infinite", "lowest"])
@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [(1, 300, 64), (3, 9, 70), (37, 70, 16), (17, 130, 136), (6, 5, 3)]
)
def test_attention_across_its_tiles_and_paths(queries, keys, depth, kind, dtype):
    query = torch.randn(2, queries, 4, depth).to(dtype).transpose(1, 2)
    key, value = torch.randn(2, 2, 2, keys, depth).to(dtype)
    mask = None if kind in ("plain", "causal") else mask_of(kind, queries, keys, dtype)
    options = {"is_causal": kind == "causal", "enable_gqa": True}
    wide = [x.float() if x is not None and x.is_floating_point() else x for x in (query, key, value, mask)]
    expected = nn.functional.scaled_dot_product_attention(*wide, **options)
    # cuDNN takes a shape that has come before.
    for _ in range(2):
        actual = call("aten::scaled_dot_product_attention", query, key, value, mask, **options)
        torch.testing.assert_close(actual.float(), expected, atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype])


@pytest.mark.parametrize("kind", ["linear", "3x3"])
def test_a_fused_relu_keeps_infinity(kind, tmp_path):
    make, sizes = LAYERS[kind]
    module, x = Block(make(), nn.ReLU(), "first").eval().requires_grad_(False), torch.randn(sizes)
    module.layer.bias[1] = math.inf
    assert_close(on_gpu(module, tmp_path)(to_gpu(x)), module(x))


@pytest.mark.parametrize(("sizes", "dim"), [((70_001,), 0), ((3, 2049), 1), ((2, 4100, 3), 1), ((50, 7), 0)])
def test_scans_of_several_pieces(sizes, dim):
    x = torch.randn(sizes, dtype=torch.float64)
    check("aten::cumsum", x, dim, noncontiguous=False)
    check("aten::cumprod", 1 + x / 1000, dim, noncontiguous=False)
    check("aten::cumsum_", (x * 2**60).long(), dim, noncontiguous=False)
    assert torch.equal(call("aten::cumsum", x, dim), call("aten::cumsum", x, dim))


@pytest.mark.parametrize("length", [2047, 4096, 4097, 9001])
def test_rows_that_the_registers_hold_or_do_not(length):
    x = torch.randn(2, length)
    check("aten::softmax.int", x, 1, noncontiguous=False)
    check("aten::layer_norm", x, [length], x[0], x[1], noncontiguous=False)


@pytest.mark.parametrize(("sizes", "dim"), [((70_001,), 0), ((3, 40_000), 1), ((9000, 5), 0), ((2, 2100, 33), 1)])
def test_reductions_in_two_passes(sizes, dim):
    x = torch.randn(sizes)
    check("aten::max.dim", x, dim, noncontiguous=False)
    check("aten::var.dim", x, [dim], noncontiguous=False)
    check("aten::sum.dim_IntList", (x * 2**50).long(), [dim], noncontiguous=False)


def test_more_dimensions_than_one_walk_has():
    x = torch.randn(2, 3, 2, 3, 2, 3, 2, 2)
    check("aten::add.Tensor", x, x.permute(6, 3, 0, 5, 7, 1, 4, 2))
    check("aten::gather", x.permute(7, 5, 2, 3, 0, 1, 6, 4), 1, torch.randint(3, x.shape))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float16, torch.float32, torch.int64], ids=str)
def test_scatters_that_collide_inside_one_word(dtype):
    check("aten::index_add", torch.zeros(7, dtype=dtype), 0, torch.randint(7, (500,)), torch.ones(500, dtype=dtype))


def test_a_scatter_with_one_bad_index_writes_nothing():
    target = to_gpu(torch.zeros(4))
    with pytest.raises(modelrun.Error, match="index 4 is out of bounds"):
        modelrun.call_op("aten::index_copy_", target, 0, *to_gpu((torch.tensor([0, 4, 1]), torch.ones(3))))
    assert_close(target, torch.zeros(4))


def test_the_sanitizers_case_agrees_with_the_cpu():
    short_case.run("cuda")
