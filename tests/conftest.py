import os
from pathlib import Path

import modelrun
import pytest
import torch

pytest.register_assert_rewrite("exporting", "installs.checks", "ops.harness", "outside")


def keep_builtins_alive():
    """PyTorch knows its builtins by address, and frees one when an operator gains an overload. torch.jit.script then
    takes whatever comes to lie there, such as a convolution's list of paddings, for that builtin."""
    register, kept = torch.jit._builtins._register_builtin, []

    def keeping(function, name):
        kept.append(function)
        register(function, name)

    torch.jit._builtins._register_builtin = keeping


if hasattr(torch.jit, "script"):
    keep_builtins_alive()


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "simulated"],
        default="cpu",
        help="where tests/ops and tests/gpu run; the simulated GPU needs no hardware",
    )


def pytest_configure(config):
    device = config.getoption("device")
    if device == "simulated":
        libraries = Path(modelrun.__file__).parents[3]
        os.environ["MODELRUN_GPU_PLUGIN"] = str(libraries / "libmodelrun_simulated_gpu.so")
        os.environ["MODELRUN_GPU_EXACT_BLOCKS"] = "1"
    if device != "cpu":
        from ops import harness

        harness.ON_GPU = True


def pytest_runtest_setup(item):
    device = item.config.getoption("device")
    if item.get_closest_marker("scripts") and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch cannot make TorchScript")
    if device == "cpu" and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU: run with --device cuda")
    if device == "cuda" and modelrun.device_count() == 0:
        pytest.skip("there is no GPU")
    if device != "cpu" and (marker := item.get_closest_marker("cpu_only")):
        pytest.skip(marker.args[0])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
