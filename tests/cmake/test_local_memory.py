"""The GPU kernels that models spend their time in keep their values in registers, by ptxas's own report."""

import re
import shutil
import subprocess

import pytest
from outside import ROOT

NVCC = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
# The stack frame that each may have, in bytes. CUDA's sine and its like keep a table on the stack for vast arguments.
MAX_FRAMES = {
    "ApplyEpilogue": 0,
    "AttendOne": 0,
    "Map<float>": 80,
    "Map<int64_t>": 0,
    "MergeAttention": 0,
    "MultiplyFewRows": 0,
    "NormalizeRows<float>": 0,
    "Sequence": 80,
    "SoftmaxRows": 0,
    "Unfold": 0,
}


@pytest.mark.skipif(NVCC is None, reason="there is no CUDA toolkit")
def test_hot_kernels_use_no_local_memory(tmp_path):
    entries = "".join(f"modelrun::cuda::entry_of<modelrun::gpu::{name}>()," for name in MAX_FRAMES)
    source = tmp_path / "hot.cu"
    source.write_text(f'#include "backends/cuda/entries.cuh"\nconst void* entries[] = {{{entries}}};\n')
    flags = ["-std=c++20", "--expt-relaxed-constexpr", "--fmad=false", "-arch=sm_90", "-cubin", "--resource-usage"]
    headers = [f"-I{ROOT}", f"-I{ROOT / 'include'}", "-DMODELRUN_NO_TYPED_API"]
    command = [NVCC, *flags, *headers, source, "-o", tmp_path / "hot.cubin"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    report = subprocess.check_output(["c++filt"], input=finished.stdout + finished.stderr, text=True)
    pattern = (
        r"properties for void modelrun::cuda::run_\w+<modelrun::gpu::(\w+(?:<\w+>)?).*\n\s*(\d+) bytes stack frame"
    )
    frames = {name.replace("long", "int64_t"): int(size) for name, size in re.findall(pattern, report)}
    assert frames.keys() == MAX_FRAMES.keys()
    assert {name: size for name, size in frames.items() if size > MAX_FRAMES[name]} == {}
