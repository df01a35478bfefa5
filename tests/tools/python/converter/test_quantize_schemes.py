"""w8a8 and int4, calibration, and models that PyTorch has quantized already."""

import platform
import subprocess
import sys

import modelrun
import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Defines the operators of PT2E.
import torch.nn.functional as F
from exporting import assert_same, both_ways, converted, exported, module_of
from modelrun.converter.tensors import to_torch
from profiling import profiled
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
names_kernels = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has the integer kernels")
HAS_VNNI = torch.cpu._is_vnni_supported()


def error_of(actual, expected):
    return float((to_torch(actual).float() - expected.detach()).norm() / expected.detach().norm())


def formats_in(path, *layers):
    loaded = modelrun.load(path)
    return [loaded.get_submodule(layer).weight_format for layer in layers]


class Mixed(nn.Module):
    """Each way to read a weight, at ragged sizes. `odd` shares its class with layers that are quantized."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(150, 128), nn.Linear(128, 150, bias=False)
        self.head.weight = self.embedding.weight
        self.up, self.gate, self.down, self.odd = (
            nn.Linear(*sizes) for sizes in [(128, 864)] * 2 + [(864, 128), (128, 128)]
        )
        self.columns, self.bias = nn.Parameter(torch.randn(128, 128) / 11), nn.Parameter(torch.randn(128))

    def forward(self, ids):
        x = self.embedding(ids)
        x = x + self.down(F.silu(self.gate(x)) * self.up(x))
        return self.head(torch.addmm(self.bias, x, self.columns).relu() + self.odd(x) * self.odd.weight.abs().max())


@pytest.fixture(scope="module", params=["int8", "int4", "w8a8"])
def mixed(request):
    torch.manual_seed(0)
    module, ids = Mixed().eval(), torch.randint(150, (40,))
    path = exported(module, ids, dynamic=[{0: torch.export.Dim("rows")}], quantize=request.param, check=False)
    return request.param, module, path


def test_every_layer_is_quantized_and_fused(mixed):
    scheme, module, path = mixed
    own = {"int8": ["int8"] * 3, "int4": ["int8", "int4", "int4"], "w8a8": ["w8a8-rotated"] * 2 + ["w8a8"]}[scheme]
    assert formats_in(path, "head", "up", "down", "odd") == [*own, "float"]
    optimized, plain = both_ways(path)
    assert "aten::linear" not in optimized.forward.optimized_graph
    for rows in (1, 5, 40, 300, 0):
        ids = torch.randint(150, (rows,))
        actual, floats = to_torch(optimized(ids)), to_torch(plain(ids))
        assert actual.shape == (rows, 150)
        if rows:
            assert error_of(floats, module(ids)) < (0.12 if scheme == "int4" else 0.015)
            assert error_of(actual, floats) < (0.015 if scheme == "w8a8" else 2e-6)
            assert torch.equal(to_torch(optimized(ids[-1:]))[0], actual[-1])


@names_kernels
@pytest.mark.cpu_only("it names the CPU's kernels")
@pytest.mark.parametrize("rows", [1, 17])
def test_integer_products_on_every_processor(mixed, rows):
    scheme, _, path = mixed
    ids = torch.randint(150, (rows,))
    floats = to_torch(modelrun.load(path, optimize=False)(ids))
    for instructions in (None, "AVX512_CORE", "AVX2_VNNI", "AVX2"):
        (actual,), kernels = profiled(path, ids, flags=["--precision", "high"], instructions=instructions)
        # The first of w8a8's undoes the rotation of the embedding's rows.
        assert set(kernels[scheme == "w8a8" :]) <= {"gemm, int16", "gemm, int8"}
        if instructions in (None, "AVX2"):
            assert ("gemm, int8" in kernels) == (scheme == "w8a8" and instructions is None and HAS_VNNI)
        assert error_of(actual, floats) < (0.015 if "gemm, int8" in kernels else 1e-3)
    for instructions in ("AVX2", "SSE41"):
        assert error_of(profiled(path, ids, instructions=instructions)[0][0], floats) < (
            1e-3 if scheme == "w8a8" else 2e-6
        )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("bfloat16", 0.03)])
def test_a_quantized_module_converts_and_saves(mixed, dtype, tolerance, tmp_path):
    ids = torch.randint(150, (9,))
    floats = to_torch(modelrun.load(mixed[2], optimize=False)(ids))
    modelrun.load(mixed[2]).to(dtype).save(tmp_path / "saved.pkg")
    actual = to_torch(modelrun.load(tmp_path / "saved.pkg")(ids))
    assert actual.dtype == getattr(torch, dtype)
    assert error_of(actual, floats) < tolerance


@pytest.mark.parametrize("scheme", ["int8", "int4", "w8a8"])
def test_what_is_not_finite_stays_in_its_row(scheme):
    layer, x = nn.Linear(128, 70, bias=False).eval(), torch.randn(8, 128)
    path = exported(layer, x, quantize=scheme, check=False)
    awkward = x.clone()
    awkward[1, 3], awkward[2, 100], awkward[3], awkward[4] = torch.nan, torch.inf, 0, x[4] * 2.0**90
    loaded = modelrun.load(path, precision="high")
    actual, undisturbed = to_torch(loaded(awkward)), to_torch(loaded(x))
    assert torch.equal(actual[[0, 5, 6, 7]], undisturbed[[0, 5, 6, 7]])
    assert actual[1].isnan().all()
    assert not actual[2].isfinite().any()
    assert not actual[3].any()
    assert error_of(actual[4] * 2.0**-90, undisturbed[4]) < 1e-3


def network():
    def block(inputs, outputs, *args, **options):
        norm = nn.BatchNorm2d(outputs)
        nn.init.normal_(norm.weight)
        return nn.Sequential(nn.Conv2d(inputs, outputs, *args, bias=False, **options), norm, nn.ReLU())

    layers = [block(3, 64, 5), block(64, 64, 3), block(64, 130, 3, 2, 1), block(130, 130, 3, groups=130)]
    return nn.Sequential(*layers, nn.Conv2d(130, 48, 1), nn.Conv2d(48, 96, 2), nn.ConvTranspose2d(96, 48, 2, 2)).eval()


@pytest.mark.scripts
@names_kernels
@pytest.mark.cpu_only("it names the CPU's kernels")
@pytest.mark.parametrize(
    "compile", [lambda module, x: torch.jit.trace(module, x), lambda module, _: torch.jit.script(module)]
)
def test_convolutions_from_torchscript(compile):
    module, batches = network(), torch.randn(3, 2, 3, 24, 24)
    path = converted(compile(module, batches[0]), quantize="w8a8", calibration=list(batches[1:]))
    assert formats_in(path, "0.0", "2.0", "3.0", "6") == ["w16a16", "w8a8", "w16a16", "w16a16"]
    for instructions in (None, "AVX2"):
        (actual,), kernels = profiled(path, batches[0], instructions=instructions)
        assert "winograd, int16" in kernels
        assert ("direct, int8" in kernels) == (HAS_VNNI and instructions is None)
        assert error_of(actual, module(batches[0])) < 0.01
    assert error_of(modelrun.load(path, optimize=False)(batches[0]), module(batches[0])) < 0.01


@pytest.mark.scripts
def test_a_torchscript_file_is_quantized_without_torch(tmp_path):
    layer, x = nn.Linear(64, 64).eval(), torch.randn(8, 64)
    torch.jit.script(layer).save(tmp_path / "model.pt")
    np.save(tmp_path / "x.npy", x.numpy())
    program = "import sys; sys.modules['torch'] = None; from modelrun.converter.__main__ import main; sys.exit(main())"
    flags = ["--quantize", "w8a8", "--calibration", tmp_path / "x.npy", "--max-error", "0.05"]
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.pt", *flags], check=True)
    assert 1e-3 < error_of(modelrun.load(tmp_path / "model.pkg")(x), layer(x)) < 0.02


@pytest.mark.scripts
def test_a_weight_that_a_method_writes_or_returns_stays_a_float():
    class Adapting(nn.Module):
        def __init__(self):
            super().__init__()
            self.fixed, self.written, self.returned = (nn.Linear(64, 64).requires_grad_(False) for _ in range(3))

        def forward(self, x):
            self.written.weight.mul_(2)
            return self.written(x), self.returned.weight, self.fixed(x)

    module, x = Adapting().eval(), torch.randn(2, 64)
    path = converted(torch.jit.script(module), quantize="int8")
    assert formats_in(path, "fixed", "written", "returned") == ["int8", "float", "float"]
    packages = both_ways(path)
    for _ in range(3):
        expected = module(x)
        for loaded in packages:
            assert_same(loaded(x)[:2], expected[:2])


def test_calibration_makes_up_for_errors_on_inputs_that_it_has_not_seen():
    layer, mixing = nn.Linear(128, 96, bias=False).eval(), torch.randn(12, 128)

    def batch():
        return torch.randn(256, 12) @ mixing + 0.3 * torch.randn(256, 128) + 2

    x = batch()
    plain, calibrated = (
        error_of(modelrun.load(exported(layer, batch(), quantize="int4", check=False, **options))(x), layer(x))
        for options in ({}, {"calibration": [batch() for _ in range(8)]})
    )
    assert calibrated < plain / 2


def test_max_error_widens_the_sensitive_layer_alone(capfd):
    layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(5))
    module = module_of(
        lambda self, x: x + sum(layer(x) * (1 if i == 3 else 0.1) for i, layer in enumerate(self.layers)), layers=layers
    )
    batches = list(torch.randn(3, 32, 64))
    path = exported(module, batches[0], quantize="int4", calibration=batches, max_error=0.02, check=False)
    assert formats_in(path, *(f"layers.{i}" for i in range(5))) == ["int4", "int4", "int4", "int8", "int4"]
    assert "'layers.3.weight' is sensitive" in capfd.readouterr().out
    assert max(error_of(modelrun.load(path)(x), module(x)) for x in batches) <= 0.02


def test_a_pt2e_graph_keeps_its_whole_numbers():
    steps = torch.ops.quantized_decomposed

    def forward(self, x):
        grid = (0.03, 2, -128, 127, torch.int8)
        x = steps.dequantize_per_tensor(steps.quantize_per_tensor(x, *grid), *grid)
        return F.linear(x, steps.dequantize_per_channel(self.values, self.scales, self.zeros, 0, -127, 127, torch.int8))

    values, scales = torch.randint(-100, 101, (70, 96), dtype=torch.int8), torch.rand(70) + 0.1
    module, x = module_of(forward, values=values, scales=scales, zeros=torch.zeros(70).long()), torch.randn(9, 96)
    exact = F.linear(x, values * scales[:, None])
    optimized, plain = both_ways(exported(module, x))
    assert optimized.values_format == "w8a8"
    assert error_of(plain(x), exact) < 1e-6
    assert error_of(optimized(x), exact) < error_of(module(x), exact)


@pytest.mark.parametrize("stored", ["int8", "w8a8", "int4"])
def test_torchao_modules_keep_their_whole_numbers(stored):
    ao = pytest.importorskip("torchao.quantization")
    config = {
        "int8": ao.Int8WeightOnlyConfig(),
        "w8a8": ao.Int8DynamicActivationInt8WeightConfig(),
        "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    }[stored]
    module, x = nn.Sequential(nn.Linear(128, 70)).eval(), torch.randn(9, 128)
    ao.quantize_(module, config)
    weight, path = module[0].weight, exported(module, x)
    assert module[0].weight is weight
    assert formats_in(path, "0") == [stored]
    assert error_of(modelrun.load(path)(x), module(x)) < (0.015 if stored == "w8a8" else 1e-5)
    with pytest.raises(modelrun.Error, match="quantized already"):
        exported(module, x, quantize="int8")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_quantized_layers_are_refused_with_the_way_forward():
    module = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))
    with pytest.raises(modelrun.Error, match="Convert the float model instead"):
        exported(module, torch.ones(1, 8))
