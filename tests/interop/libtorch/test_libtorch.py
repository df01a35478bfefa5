"""One libtorch program, built unchanged against the real library and against modelrun, prints the same on both."""

import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from outside import PREFIX, libraries_of, run

HOST = Path(__file__).parent / "host"
LAYER = PREFIX / "share/modelrun/libtorch"
SECTIONS = re.findall(r'\{"(\w+)", \1\}', (HOST / "main.cpp").read_text())
NUMBER = re.compile(r"\d+\.\d+(?:e[-+]\d+)?")
COMPILE = ["c++", "-std=c++20", f"-I{LAYER}/include", f"-I{PREFIX}/include"]


class Model(torch.nn.Module):
    width: torch.jit.Final[int]
    history: list[float]

    def __init__(self, is_tied):
        super().__init__()
        self.first = torch.nn.Linear(4, 4)
        self.rest = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(4, 4, bias=False))
        if is_tied:
            self.rest[1].weight = self.first.weight
        self.offset = torch.nn.Parameter(torch.ones(4))
        self.register_buffer("steps", torch.arange(2))
        self.width, self.gain, self.calls, self.labels, self.history = 4, 1.0, 0, ["cat", "dog"], []

    def forward(self, x, shift: float = 0.0):
        return self.rest(self.first(x)) * self.gain + self.offset + shift

    @torch.jit.export
    def count(self, step: int) -> int:
        if step < 0:
            raise ValueError("negative")
        self.calls += step
        return self.calls

    @torch.jit.export
    def structures(self, inputs: dict[str, torch.Tensor], seen: list[int], pair: tuple[int, torch.Tensor]):
        seen.append(pair[0])
        inputs["more"] = pair[1]
        no_tensors: list[torch.Tensor] = []
        no_ints: list[int] = []
        return {"sum": inputs["x"] + pair[1]}, no_tensors, no_ints, [inputs["x"], None], 0.5, "done", None

    @torch.jit.export
    def total(self) -> float:
        return sum(self.history)

    @torch.jit.export
    def mode(self) -> str:
        return "training" if self.training else "evaluating"

    @torch.jit.export
    def blank(self):
        return torch.zeros(self.width)


class Custom(torch.nn.Module):
    def forward(self, x):
        return torch.ops.host.cube(x) + torch.ops.host.repeated(x, 0.5, 2)[1] + torch.ops.old.negated(x)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    torch.jit.save(
        torch.jit.script(Model(is_tied=True)),
        folder / "model.pt",
        {"config.json": '{"rate": 16000}', "bytes": b"\0\xff"},
    )
    (folder / "untied").mkdir()
    torch.jit.script(Model(is_tied=False)).save(folder / "untied/model.pt")
    host, old = torch.library.Library("host", "FRAGMENT"), torch.library.Library("old", "FRAGMENT")
    host.define("cube(Tensor x) -> Tensor")
    host.define("repeated(Tensor x, float scale, int count) -> Tensor[]")
    old.define("negated(Tensor x) -> Tensor")
    torch.jit.script(Custom()).save(folder / "custom.pt")
    return folder


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """On modelrun, and on the real libtorch."""

    def build(prefix, folder, *options):
        launcher = f"-DCMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache')}"
        options = ["-G", "Ninja", launcher, f"-DCMAKE_PREFIX_PATH={prefix}", *options]
        run("cmake", "-S", HOST, "-B", folder, *options, env=os.environ)
        run("cmake", "--build", folder, env=os.environ)
        return folder / "host"

    # The real one needs the environment's libraries, among them a C++ library that is newer than the compiler's.
    linking = f"-DCMAKE_EXE_LINKER_FLAGS=-L{sys.base_prefix}/lib -Wl,-rpath,{sys.base_prefix}/lib"
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(build, LAYER, tmp_path_factory.mktemp("ours"))
        theirs = pool.submit(build, torch.utils.cmake_prefix_path, tmp_path_factory.mktemp("theirs"), linking)
        return ours.result(), theirs.result()


def test_the_two_hosts_link_what_they_should(hosts):
    ours, theirs = ({library.name.partition(".")[0] for library in libraries_of(host)} for host in hosts)
    assert "libmodelrun" in ours and not any(name.startswith(("libtorch", "libc10")) for name in ours)
    assert "libtorch_cpu" in theirs and "libmodelrun" not in theirs


@pytest.mark.parametrize("section", SECTIONS)
def test_prints_what_it_prints_on_libtorch(hosts, models, section):
    # Copying and converting undo a tie in libtorch, and keep it in modelrun.
    folder = models / "untied" if section == "copies" else models
    ours, theirs = (run(host, section, folder) for host in hosts)
    assert len(theirs) > 100
    if section == "printing":
        assert ours == theirs
    # A sum in another order may move the last digit that is shown.
    assert NUMBER.sub("#", ours) == NUMBER.sub("#", theirs)
    actual, expected = (np.array(NUMBER.findall(text), float) for text in (ours, theirs))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1.01e-4)


ABSENT = [
    "torch::nn::Linear layer(2, 2);",
    "torch::nn::functional::mse_loss(x, x);",
    "torch::optim::SGD optimizer({x}, 0.1);",
    "torch::set_default_dtype(x.dtype());",
    "torch::save(x, name);",
    "torch::jit::compile(name);",
    "module.define(name);",
    "module.register_buffer(name, x);",
    "x.register_hook([](torch::Tensor) {});",
    "x.to_sparse();",
    "x.to(torch::kQInt8);",
    "x[1.5];",
    "if (x == x) {}",
    "torch::IValue pointer(&x);",
    "(x + 1).accessor<float, 1>();",
    "try {} catch (const c10::IndexError&) {}",
]


def test_what_is_absent_does_not_compile(tmp_path):
    parameters = "torch::jit::Module module, torch::Tensor x, std::string name"
    lines = [f"void f{index}({parameters}) {{ {code} }}" for index, code in enumerate([*ABSENT, "x.relu_();"])]
    (tmp_path / "absent.cpp").write_text("\n".join(["#include <torch/torch.h>", *lines]))
    errors = run("sh", "-c", '"$@" 2>&1', "-", *COMPILE, "-fsyntax-only", "absent.cpp", cwd=tmp_path, status=1)
    refused = {int(line) - 2 for line in re.findall(r"^absent.cpp:(\d+):\d+: error", errors, re.MULTILINE)}
    assert refused == set(range(len(ABSENT)))


PLUGIN = """
#include <torch/script.h>
TORCH_LIBRARY(host, m) {
  m.def("cube", [](torch::Tensor x) { return x.pow(3); });
  m.def("repeated", [](torch::Tensor x, double scale, int64_t count) { return std::vector(count, x * scale); });
}
static auto registry = torch::RegisterOperators("old::negated", [](torch::Tensor x) { return -x; });
"""


def test_a_library_of_operators_is_a_plugin(models, tmp_path):
    (tmp_path / "ops.cpp").write_text(PLUGIN)
    linking = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lmodelrun_libtorch", "-lmodelrun"]
    run(*COMPILE, "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "ops.cpp", *linking, "-o", "ops.so", cwd=tmp_path)
    np.save(tmp_path / "x.npy", np.float32([2, 4]))
    options = ["--load-ops", "ops.so", "--input", "x.npy", "--output", "y.npy"]
    run(PREFIX / "bin/modelrun", models / "custom.pt", *options, cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [7, 62]


def test_the_layer_is_off_the_ordinary_paths():
    ours = [path for folder in ("include", "lib") for path in (PREFIX / folder).glob("**/TorchConfig.cmake")]
    assert not any("modelrun" in path.read_text() for path in ours)
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", PREFIX / "lib/libmodelrun.so")
    assert not re.search(r"\b(at|c10|torch)::", symbols)
