"""Fused linear layers and attention, held against the unoptimised program and eager PyTorch."""

import math

import modelrun
import numpy as np
import pytest
import torch
from profiling import profiled
from torch import nn
from torch.nn import functional as F

ANY = torch.export.Dim.AUTO


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(24, 70, bias=index % 2 == 0) for index in range(4))
        self.wide, self.narrow = nn.Linear(24, 1400), nn.Linear(1400, 70)
        self.columns, self.bias = nn.Parameter(torch.randn(24, 70) / 5), nn.Parameter(torch.randn(70))

    def forward(self, x, residual):
        a, b, c, d = self.layers
        activations = [F.relu, F.relu6, F.gelu, F.silu, F.hardswish, F.hardsigmoid, torch.tanh, torch.sigmoid]
        activations += [lambda y: F.gelu(y, approximate="tanh"), lambda y: F.leaky_relu(y, 0.3), torch.relu_]
        results = [activation(a(x * (index + 1))) for index, activation in enumerate(activations)]
        results += [a(x), F.silu(b(x)), c(x), d(x)]
        results += [F.relu(b(-x) + residual), F.gelu(c(-x)) + residual, d(-x).add_(residual), residual[:1] + a(-x)]
        results += [F.relu(self.narrow(F.gelu(self.wide(x))) + residual), F.relu(x @ self.columns + self.bias)]
        flat = torch.addmm(self.bias, x.reshape(-1, 24), self.columns)
        results.append(residual + flat.view(x.shape[0], -1, 70).tanh())
        # The second layer must see the write, and the first must not.
        y = x + 1
        before = a(y)
        y.mul_(2)
        return [*results, before + residual, b(y)]


class Attentions(nn.Module):
    def forward(self, q, k, v, hidden):
        def repeated(x):
            return x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(x.shape[0], 4, -1, 8)

        def merged(x):
            return x.transpose(1, 2).reshape(x.shape[0], -1, 32)

        def scores(shift):
            return (q + shift) @ k.repeat(1, 2, 1, 1).transpose(-2, -1)

        values = v.repeat(1, 2, 1, 1)
        return [
            merged(F.scaled_dot_product_attention(q, repeated(k), repeated(v), ~hidden)),
            merged((scores(1) / math.sqrt(8) + hidden * -3.0).softmax(-1) @ values),
            (scores(2) * 0.3).masked_fill(hidden, -math.inf).softmax(3) @ values,
            scores(3).masked_fill(hidden, torch.finfo(torch.float32).min).softmax(-1) @ values,
            scores(4).softmax(2) @ values,
        ]


def exported(folder, module, args, dynamic_shapes):
    modelrun.export(module.eval(), args, folder / "model.pkg", dynamic_shapes=dynamic_shapes, check=False)
    return module, folder / "model.pkg"


def assert_agree(module, path, calls):
    for optimize in (True, False):
        loaded = modelrun.load(path, optimize=optimize)
        for args in calls:
            for got, wanted in zip(loaded(*args), module(*args), strict=True):
                np.testing.assert_allclose(got, wanted.detach(), rtol=1e-4, atol=2e-5)


def layer_inputs(batch, length):
    return torch.randn(batch, length, 24), torch.randn(batch, length, 70)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    torch.manual_seed(0)
    return exported(tmp_path_factory.mktemp("layers"), Layers(), layer_inputs(2, 5), [{0: ANY, 1: ANY}] * 2)


def test_layers(layers):
    x, residual = layer_inputs(3, 4)
    x[0, 0, 0] = math.nan
    strided = [tensor.transpose(0, 1) for tensor in layer_inputs(4, 3)]
    calls = [layer_inputs(2, 5), layer_inputs(1, 1), layer_inputs(2, 160), (x, residual), strided, layer_inputs(2, 0)]
    assert_agree(*layers, calls)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-5), ("float16", 0.01), ("bfloat16", 0.06)])
def test_layers_in_other_dtypes(layers, dtype, tolerance):
    module, path = layers
    loaded = modelrun.load(path)
    loaded.to(dtype)
    for args in (layer_inputs(1, 1), layer_inputs(2, 3), layer_inputs(2, 20)):
        results = loaded(*(tensor.to(getattr(torch, dtype)) for tensor in args))
        for got, wanted in zip(results, module(*args), strict=True):
            assert (torch.from_dlpack(got) - wanted).abs().max() <= tolerance * 2 * wanted.abs().max()


@pytest.mark.parametrize("instructions", ["AVX2", "SSE41"])
@pytest.mark.parametrize("weights", ["int8", "bfloat16", "float16"])
def test_narrow_weights_on_older_processors(weights, instructions, tmp_path):
    """Whole numbers, which each format holds exactly. An int8 layer's first use reads its weight where it lies."""

    class Heights(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(416, 333, bias=False).requires_grad_(False)
            self.layer.weight.copy_(torch.randint(-1, 2, (333, 416)))

        def forward(self, x):
            return [self.layer(x[:rows]) for rows in (14, 1, 2, 7, 40)]

    module, x, path = Heights().eval(), torch.randint(-1, 2, (40, 416)).float(), tmp_path / "model.pkg"
    modelrun.export(module, (x,), path, quantize="int8" if weights == "int8" else None, check=False)
    flags = [] if weights == "int8" else ["--dtype", weights]
    results, kernels = profiled(path, x, flags=flags, instructions=instructions)
    assert kernels == ["gemm" if weights == "int8" else "gemm, packed"] + ["gemm, packed"] * 4
    # An int8 scale need not be a power of two, so those sums are held against the same weights as floats.
    expected = profiled(path, x, flags=[*flags, "--no-optimize"])[0]
    torch.testing.assert_close(results, expected, rtol=0, atol=1e-4 if weights == "int8" else 0)
    if weights == "int8":
        torch.testing.assert_close(results, module(x), rtol=0, atol=0.5)


def test_packing_and_threads_do_not_change_a_bit(layers):
    args = layer_inputs(2, 30)
    first = modelrun.load(layers[1], threads=1)(*args)
    loaded = modelrun.load(layers[1], threads=2)
    for _ in range(3):
        for got, wanted in zip(loaded(*args), first, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_weights_are_packed_once_and_steady_calls_prepare_nothing(layers):
    args = layer_inputs(2, 30)
    before = modelrun.counters()["weights_packed"]
    loaded = modelrun.load(layers[1], threads=1)
    clone = loaded.clone()
    for module in (loaded, clone) * 2:
        module(*args)
    steady = modelrun.counters()
    assert steady["weights_packed"] - before == 7
    loaded(*args)
    assert modelrun.counters() == steady


def test_attention(tmp_path):
    def inputs(queries, keys):
        hidden = torch.rand(queries, keys) < 0.3
        hidden[0] = True
        return torch.randn(2, 4, queries, 8), torch.randn(2, 2, keys, 8), torch.randn(2, 2, keys, 8), hidden

    shapes = [{2: ANY}, {2: ANY}, {2: ANY}, {0: ANY, 1: ANY}]
    assert_agree(*exported(tmp_path, Attentions(), inputs(5, 7), shapes), [inputs(5, 7), inputs(20, 300)])
