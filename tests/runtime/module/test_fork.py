"""A child that is forked at any moment runs the module or raises, and never hangs."""

import subprocess
import sys

import pytest
import torch
from exporting import exported, module_of
from torch import nn

PRELUDE = """
import os, signal, sys, threading, time, warnings
import modelrun, numpy as np
warnings.simplefilter("ignore", DeprecationWarning)
path, optimize, x = sys.argv[1], sys.argv[2] == "True", np.ones((1, 8, 12, 12), "f")

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os.write(1, f"{work()} ".encode())
            os._exit(0)
        except BaseException as error:
            os.write(2, repr(error).encode())
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0

def use(module):
    expected = modelrun.load(path, optimize=optimize)(x)
    try:
        for _ in range(3):
            np.testing.assert_allclose(module(x), expected, atol=1e-5)
        module.to("float64")
        return "ran"
    except modelrun.Error as error:
        assert "was forked while another thread" in str(error), error
        return "raised"
"""


def layers():
    return nn.Sequential(nn.Conv2d(8, 32, 3), nn.GELU(), nn.Conv2d(32, 32, 3, groups=8), nn.Linear(8, 2000))


def counting(self, x):
    self.calls.add_(1)
    return self.layers(x)


@pytest.fixture(scope="module")
def packages():
    stateful = module_of(counting, layers=layers(), calls=torch.zeros(1))
    x = torch.ones(1, 8, 12, 12)
    return {"stateless": exported(layers().eval(), x), "stateful": exported(stateful, x)}


def outcomes(program, path, optimize):
    command = [sys.executable, "-c", PRELUDE + program, path, str(optimize)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("kind", "outcome"), [("stateless", "ran"), ("stateful", "raised")])
def test_while_another_thread_is_in_a_call(packages, kind, outcome, optimize):
    program = """
module = modelrun.load(path, optimize=optimize)
other = module.clone()
for _ in range(3):
    inside, forked = threading.Event(), threading.Event()
    def pause(*_):
        inside.set()
        forked.wait()
    thread = threading.Thread(target=lambda: module.run_method("forward", [x], observer=pause))
    thread.start()
    inside.wait()
    in_child(lambda: f"{use(module)} {use(other)}")
    forked.set()
    thread.join()
in_child(lambda: use(module))
"""
    assert outcomes(program, packages[kind], optimize) == [outcome, "ran"] * 3 + ["ran"]


@pytest.mark.parametrize("kind", ["stateless", "stateful"])
def test_at_any_moment_of_a_processs_first_load_and_call(packages, kind):
    program = """
def race(delay):
    loaded = []
    def first_calls():
        loaded.append(modelrun.load(path))
        for _ in range(3):
            loaded[0](x)
    thread = threading.Thread(target=first_calls)
    thread.start()
    while delay > 0 and not loaded:
        time.sleep(1e-4)
    time.sleep(abs(delay))
    in_child(lambda: use(loaded[0] if loaded else modelrun.load(path)))
    thread.join()
    return ""

for delay in [-4e-3, -2e-3, -1e-3, 1e-6, 1e-4, 3e-4, 6e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 5e-3]:
    in_child(lambda: race(delay))
"""
    assert len(outcomes(program, packages[kind], True)) == 12
