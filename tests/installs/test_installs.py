"""Each way to install in docs/installing.md, from a fresh clone to a model's answer outside it."""

import os
import shutil
import sys
import tarfile

import modelrun
import numpy as np
import pytest
from installs.checks import check_cmake_package, check_prefix, check_venv
from outside import DIGIT, DIGITS, ROOT, VERSION_1, run

pytestmark = pytest.mark.installs

# The system's is likely to be nearer the oldest that is supported.
CMAKE = shutil.which("cmake", path=os.defpath) or shutil.which("cmake")

FETCH_CONTENT = """
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)
include(FetchContent)
FetchContent_Declare(modelrun GIT_REPOSITORY {url} GIT_TAG main)
FetchContent_MakeAvailable(modelrun)
add_executable(consumer main.cpp)
add_executable(classify classify.c)
target_link_libraries(consumer PRIVATE modelrun::modelrun)
target_link_libraries(classify PRIVATE modelrun::modelrun)
"""

EXPORT = """
import {}
model = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 3), torch.nn.ReLU()).eval()
modelrun.export(model, (torch.randn(4, 8, 32, 32),), "model.pkg")
print(len({{line.split()[-1] for line in open("/proc/self/maps") if "omp.so" in line}}))
"""


@pytest.mark.parametrize("installer", ["micromamba", "rattler"])
def test_make_demo(new_user, repository, installer):
    user = new_user("micromamba") if installer == "micromamba" else new_user()
    if bool(shutil.which("micromamba", path=user.environment["PATH"])) != (installer == "micromamba"):
        pytest.skip(f"this machine would not choose {installer}")
    clone = user.clone(repository)
    assert "seven" in user.run("make", "demo", cwd=clone)
    assert not list(clone.glob(".conda/conda-meta/pytorch-*"))
    assert user.run("git", "status", "--short", cwd=clone) == ""
    shutil.rmtree(clone)


def test_wheel(new_user, wheel):
    assert wheel.name.endswith("-cp312-abi3-manylinux_2_28_x86_64.whl") and wheel.stat().st_size < 25e6
    user = new_user()
    venv = user.make_venv(sys.executable)
    user.run(venv / "bin/pip", "install", wheel)
    check_cmake_package(check_venv(venv), user.folder)


@pytest.mark.parametrize("order", ["torch, modelrun", "modelrun, torch", "numpy, modelrun, torch"])
def test_wheel_shares_one_openmp_runtime_with_torch(new_user, wheel, order):
    user = new_user()
    user.run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "packages", wheel)
    user.environment["PYTHONPATH"] = str(user.folder / "packages")
    assert user.run(sys.executable, "-c", EXPORT.format(order)) == "1\n"


def test_wheel_beside_the_newest_pytorch(new_user, wheel):
    user = new_user()
    venv = user.make_venv(sys.executable)
    user.run(venv / "bin/pip", "install", "--no-compile", f"{wheel}[convert]")
    for order in ["torch, modelrun", "modelrun, torch"]:
        assert user.run(venv / "bin/python", "-c", EXPORT.format(order)) == "1\n"
    shutil.rmtree(venv)


def test_archive(dist, tmp_path):
    (archive,) = dist.glob("*.tar.xz")
    assert archive.stat().st_size < 30e6
    with tarfile.open(archive) as contents:
        contents.extractall(tmp_path / "unpacked", filter="data")
    (prefix,) = (tmp_path / "unpacked").iterdir()
    prefix = check_prefix(prefix, tmp_path)
    # Another language's runtime may have loaded the system's C++ library before it opens modelrun.
    script = "import ctypes, sys; ctypes.CDLL('libstdc++.so.6'); ctypes.CDLL(sys.argv[1]).modelrun_version()"
    run(os.environ.get("PYTHON3", sys.executable), "-c", script, prefix / "lib/libmodelrun.so")


def test_pip_from_git(new_user, repository):
    """With the machine's own Python, and without micromamba. Another CMake would miss the compiler's cache."""
    user = new_user("cmake")
    venv = user.make_venv()
    user.run(venv / "bin/pip", "install", f"git+{repository.as_uri()}")
    shutil.rmtree(user.folder / "tmp")
    check_venv(venv)


def test_plain_cmake(new_user, repository):
    user = new_user("micromamba")
    # The folders have FetchContent's names, so that the two builds share the compiler's cache.
    clone = user.clone(repository, "modelrun-src")
    user.run(CMAKE, "-B", "../modelrun-build", "-DMODELRUN_CUDA=OFF", cwd=clone)
    user.run(CMAKE, "--build", "modelrun-build")
    # A second installation replaces the first.
    for _ in range(2):
        user.run(CMAKE, "--install", "modelrun-build", "--prefix", "installed")
    shutil.rmtree(clone)
    shutil.rmtree(user.folder / "modelrun-build")
    check_prefix(user.folder / "installed", user.folder)


def test_fetch_content(new_user, repository):
    user = new_user("micromamba")
    (user.folder / "CMakeLists.txt").write_text(FETCH_CONTENT.format(url=repository.as_uri()))
    shutil.copy(ROOT / "tests/cmake/consumer/main.cpp", user.folder)
    shutil.copy(ROOT / "examples/c/classify.c", user.folder)
    user.run(CMAKE, "-B", "build", "-DMODELRUN_CUDA=OFF")
    user.run(CMAKE, "--build", "build", "--target", "consumer", "classify")
    assert run(user.folder / "build/consumer", VERSION_1) == "5.5\n10.5\n"
    assert run(user.folder / "build/classify", DIGITS) == "7\n"
    shutil.rmtree(user.folder / "build")


def test_ray_example(new_user, wheel):
    user = new_user()
    example = shutil.copytree(ROOT / "examples/ray_data", user.folder / "example")
    venv = user.make_venv(sys.executable)
    user.run(venv / "bin/pip", "install", "--no-compile", wheel, "--requirement", example / "requirements.txt")
    noise = np.random.default_rng(0).random((20_000, 1, 8, 8), np.float32)
    images = np.load(DIGIT) * noise[::-1] + (noise > 0.7)
    np.save(user.folder / "images.npy", images)
    # Ray's sockets need a shorter path than pytest's folders have.
    del user.environment["TMPDIR"]
    printed = user.run(venv / "bin/python", example / "classify.py", DIGITS, "images.npy", "classes.npy")
    assert "20000 rows, on 2 workers" in printed
    scores = modelrun.load(DIGITS)(images)
    classes = np.load(user.folder / "classes.npy")
    assert len(set(classes)) > 3
    np.testing.assert_allclose(scores[np.arange(len(scores)), classes], scores.max(axis=1), atol=1e-4)
