"""How the plug-in is opened, and what is said when it cannot be used. These need no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import modelrun
import pytest

pytestmark = pytest.mark.cpu_only("it opens the real plug-in in processes of its own")
MODELS = Path(__file__).parents[2] / "models"
PLUGIN = Path(modelrun.__file__).parents[3] / "libmodelrun_cuda.so"
needs_plugin = pytest.mark.skipif(not PLUGIN.exists(), reason="the GPU plug-in is not built")


def complaint(**variables):
    command = ["modelrun", MODELS / "digits.pkg", "--input", MODELS / "digit.npy", "--device", "cuda"]
    finished = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    return finished.stderr


@needs_plugin
def test_the_cpu_path_never_opens_it_and_no_device_counts_as_zero():
    program = f"""
import modelrun, numpy
mapped = lambda: [name in open("/proc/self/maps").read() for name in ("modelrun_cuda", "cublasLt", "cudnn")]
modelrun.load({str(MODELS / "digits.pkg")!r})(numpy.load({str(MODELS / "digit.npy")!r}))
print(any(mapped()), modelrun.device_count(), all(mapped()))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert printed.split() == [b"False", b"0", b"True"]


@needs_plugin
def test_the_command_line_says_whether_the_driver_or_the_device_is_missing():
    has_driver = Path("/proc/driver/nvidia").exists()
    assert ("finds no device" if has_driver else "no NVIDIA driver is installed") in complaint(CUDA_VISIBLE_DEVICES="")


def test_a_missing_or_foreign_plugin_is_named(tmp_path):
    assert "absent.so' is missing" in complaint(MODELRUN_GPU_PLUGIN=str(tmp_path / "absent.so"))
    assert "does not load" in complaint(MODELRUN_GPU_PLUGIN=__file__)
    library = next(PLUGIN.parent.glob("libmodelrun.so.*"))
    assert "is not the GPU plug-in" in complaint(MODELRUN_GPU_PLUGIN=str(library))
