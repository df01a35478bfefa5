"""Builds examples/custom_operator against the installed package, and uses it from all three faces."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/custom_operator"
PREFIX = Path(shutil.which("modelrun")).parent.parent


def run(folder, *command, status=0):
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished.stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom_operator")
    run(folder, "cmake", "-S", EXAMPLE, "-B", ".", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run(folder, "cmake", "--build", ".")
    assert "not check" in run(folder, sys.executable, EXAMPLE / "export_model.py")
    return folder


IN_PYTHON = """
import modelrun, numpy as np
modelrun.load_ops("libmyops.so")
np.save("out.npy", modelrun.load("model.pkg")(np.load("x.npy")))
x = modelrun.Tensor(np.array([0.3])).requires_grad_()
modelrun.call_op("myops::soft_clip", x, 2.0).backward()
assert np.allclose(x.grad, 1 - np.tanh(0.15) ** 2)
"""


@pytest.mark.parametrize(
    "command",
    [
        ["modelrun", "model.pkg", "--load-ops", "libmyops.so", "--input", "x.npy", "--output", "out.npy"],
        ["./run_model", "libmyops.so", "model.pkg", "x.npy", "out.npy"],
        [sys.executable, "-c", IN_PYTHON],
    ],
    ids=["command line", "C++", "Python"],
)
def test_gives_the_result_of_pytorch(folder, command):
    (folder / "out.npy").unlink(missing_ok=True)
    run(folder, *command)
    np.testing.assert_allclose(np.load(folder / "out.npy"), np.load(folder / "y.npy"), atol=1e-6)


def test_without_the_library_loading_says_what_to_do(folder):
    message = run(folder, "modelrun", "model.pkg", "--input", "x.npy", status=1)
    assert "myops::soft_clip(Tensor x, float limit=1." in message
    assert "--load-ops" in message


def build_plugin(folder, name, source, headers=PREFIX / "include"):
    (folder / f"{name}.cpp").write_text(source)
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{headers}", f"-I{PREFIX}/include"]
    run(folder, "c++", *flags, f"{name}.cpp", "-o", f"{name}.so")
    return f"{name}.so"


def refusal_of(folder, *libraries):
    options = [word for library in libraries for word in ("--load-ops", library)]
    return run(folder, "modelrun", "model.pkg", "--input", "x.npy", *options, status=1)


def test_a_duplicate_is_refused(folder):
    shutil.copy(folder / "libmyops.so", folder / "again.so")
    assert "already registered" in refusal_of(folder, "libmyops.so", "again.so")


def test_another_schema_is_refused(folder):
    source = (
        (EXAMPLE / "myops.cpp")
        .read_text()
        .replace("float limit=1.0", "int limit=1")
        .replace("double limit", "int limit")
    )
    message = refusal_of(folder, build_plugin(folder, "other_schema", source))
    assert "float limit" in message
    assert "int limit" in message


def test_a_plugin_for_another_version_is_refused(folder):
    header = (PREFIX / "include/modelrun/plugin.h").read_text()
    (folder / "old/modelrun").mkdir(parents=True)
    (folder / "old/modelrun/plugin.h").write_text(re.sub(r'VERSION "[\d.]+"', 'VERSION "0.0.1"', header))
    library = build_plugin(folder, "old", "#include <modelrun/plugin.h>\nMODELRUN_PLUGIN() {}\n", folder / "old")
    assert "built for modelrun 0.0.1" in refusal_of(folder, library)


def test_what_is_no_library_is_refused(folder):
    assert "cannot load operators from 'x.npy'" in refusal_of(folder, "x.npy")
