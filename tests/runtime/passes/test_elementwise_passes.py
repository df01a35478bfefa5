"""Fused elementwise work against the plain interpreter and eager PyTorch."""

import math

import modelrun
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F


def rotate_half(x):
    half = x.shape[-1] // 2
    return torch.cat((-x[..., half:], x[..., :half]), dim=-1)


class HandWritten(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
        self.weight = nn.Parameter(torch.randn(8))
        self.norm = nn.LayerNorm(8)

    def forward(self, x, angles):
        a, b, c, d = (layer(x) for layer in self.layers)
        wide = x.to(torch.float32)
        normalized = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        heads = x.transpose(0, 1)
        residual = x.flip(0) + x
        return (
            0.5 * a * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (a + 0.044715 * torch.pow(a, 3.0)))),
            0.5 * b * (1.0 + torch.tanh(b * 0.7978845608 * (1.0 + 0.044715 * b * b))),
            c * 0.5 * (1.0 + torch.erf(c / math.sqrt(2.0))),
            d * torch.sigmoid(d),
            self.weight * normalized.to(x.dtype),
            heads * torch.rsqrt(heads.to(torch.float32).pow(2).mean(-1, keepdim=True) + 1e-3),
            heads * angles.cos() + rotate_half(heads) * angles.sin(),
            self.norm(residual),
            residual,
            F.silu(x) * x.flip(1),
        )


@pytest.fixture(scope="module")
def hand_written(tmp_path_factory):
    torch.manual_seed(0)
    module, inputs = HandWritten().eval(), (torch.randn(3, 5, 8), torch.randn(3, 8))
    path = tmp_path_factory.mktemp("passes") / "model.pkg"
    modelrun.export(module, inputs, path)
    return module, inputs, path


def test_composites_are_recognised(hand_written):
    graph = modelrun.load(hand_written[2]).forward.optimized_graph
    for part in "aten::tanh", "aten::erf", "aten::sigmoid", "aten::rsqrt", "aten::cat", "aten::layer_norm":
        assert part not in graph
    assert graph.count("modelrun::scale_by_rms") == 2
    assert graph.count("modelrun::pointwise_chain") == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 2e-6), ("float16", 1e-2)])
def test_composites_keep_their_results(hand_written, dtype, tolerance):
    module, inputs, path = hand_written
    arrays = [tensor.numpy().astype(dtype) for tensor in inputs]
    fused, plain = (modelrun.load(path, optimize=optimize).to(dtype)(*arrays) for optimize in (True, False))
    for got, unfused, eager in zip(fused, plain, module(*inputs), strict=True):
        np.testing.assert_allclose(np.asarray(got), np.asarray(unfused), atol=tolerance, strict=True)
        np.testing.assert_allclose(np.asarray(got), eager.detach().numpy(), atol=tolerance)


class Chain(nn.Module):
    def forward(self, x, y, z):
        scaled = (x + y) * torch.sigmoid(z * 2)
        return torch.clamp(scaled * scaled - y, min=-1.5).abs() / 3


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    path = tmp_path_factory.mktemp("passes") / "chain.pkg"
    modelrun.convert(torch.jit.script(Chain()), path)
    return modelrun.load(path), modelrun.load(path, optimize=False)


@pytest.mark.parametrize(
    "operands",
    [
        [((40, 70), "float32")] * 3,
        [((40, 70), "float64"), ((70,), "float64"), ((40, 1), "float64")],
        [((4, 1), "float32"), ((1, 5), "float32"), ((), "float64")],
        [((9,), "float32"), ((9,), "int64"), ((9,), "int32")],
        [((9,), "float32"), ((9,), "float64"), ((9,), "float16")],
        [((9,), "int64"), ((9,), "int64"), ((9,), "float32")],
        [((9,), "float16")] * 3,
        [((), "float32")] * 3,
        [((0, 3), "float32"), ((3,), "float32"), ((1,), "float32")],
    ],
)
def test_a_chain_gives_the_very_results_of_its_operators(chain, operands):
    generator = np.random.default_rng(0)
    arrays = [np.asarray(generator.normal(size=sizes) * 3).astype(dtype) for sizes, dtype in operands]
    originals = [array.copy() for array in arrays]
    fused, plain = (np.asarray(module(*arrays)) for module in chain)
    np.testing.assert_array_equal(fused, plain, strict=True)
    torch.testing.assert_close(torch.tensor(fused), Chain()(*map(torch.tensor, arrays)))
    for array, original in zip(arrays, originals, strict=True):
        np.testing.assert_array_equal(array, original)


def test_a_failure_names_the_link(chain):
    with pytest.raises(modelrun.Error, match=r"must match.*\n  in operator aten::add.Tensor\(.*\[2\].*\[3\].*\.py:\d+"):
        chain[0](*(np.ones(size, "float32") for size in (2, 3, 3)))
