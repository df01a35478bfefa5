"""modelrun inside a Python process that has its own ideas about threads, imports and forks."""

import os
import subprocess
import sys

import numpy as np
import pytest
from runtime.graphs import packed

CORES = sorted(os.sched_getaffinity(0))
MULTIPLY = """
import numpy as np, modelrun
module = modelrun.load(sys.argv[1])
before = len(os.listdir("/proc/self/task"))
assert (module(np.ones((256, 256), "f")) == 256).all()
workers = len(os.listdir("/proc/self/task")) - before
"""


@pytest.fixture(scope="module")
def run():
    path = packed("%y : Tensor = aten::matmul(%x, %weight)", weight=np.ones((256, 256)))

    def run(program, **variables):
        command = [sys.executable, "-c", "import os, sys\n" + program, path]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "KMP_"))}
        result = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


def test_the_default_thread_count_respects_affinity(run):
    assert run(f"os.sched_setaffinity(0, [{CORES[0]}])" + MULTIPLY + "print(workers)") == "0"


@pytest.mark.parametrize(("value", "limit"), [("1", 1), (" 1,4", 1), ("2", 2), ("0", None)])
def test_the_default_thread_count_respects_omp_num_threads(run, value, limit):
    program = MULTIPLY + "print(workers)"
    unlimited = int(run(program))
    assert int(run(program, OMP_NUM_THREADS=value)) == (unlimited if limit is None else min(limit - 1, unlimited))


def test_workers_sleep_between_calls(run):
    program = """
import time
start, busy = time.perf_counter(), time.process_time()
for _ in range(5):
    time.sleep(0.1)
    module(np.ones((256, 256), "f"))
print((time.process_time() - busy) / (time.perf_counter() - start) / max(workers, 1))
"""
    assert float(run(MULTIPLY + program, OPENBLAS_NUM_THREADS="1")) < 0.15


def test_after_torch_has_bound_the_main_thread_to_one_core(run):
    report = MULTIPLY + "print(workers > 0)"
    assert run("import torch" + report, OMP_PROC_BIND="true") == run(report)


def test_before_torch_and_in_a_forked_child(run):
    program = """
import locale
locale_before = locale.setlocale(locale.LC_ALL)
""" + MULTIPLY + """
assert locale.setlocale(locale.LC_ALL) == locale_before
assert np.float32(1e-40) * np.float32(2) > 0, "denormals are flushed"
import torch
assert (torch.ones(256, 256) @ torch.ones(256, 256) == 256).all()
threads = torch.get_num_threads()
assert (modelrun.load(sys.argv[1], threads=threads + 1)(torch.ones(256, 256)) == 256).all()
assert torch.get_num_threads() == threads
if (child := os.fork()) == 0:
    os._exit(int((module(np.ones((256, 256), "f")) != 256).any()))
print(os.waitpid(child, 0)[1])
"""  # fmt: skip
    assert run(program) == "0"
