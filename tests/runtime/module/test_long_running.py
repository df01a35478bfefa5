"""Resident memory over a server's lifetime, and the cost of very large programs. `-s` shows the figures."""

import os
import subprocess
from pathlib import Path

import modelrun
import numpy as np
import pytest
from runtime.graphs import packed

pytestmark = pytest.mark.large

RANDOM = np.random.default_rng(0)
NETWORK = """
  %a : Tensor = aten::conv2d(%x, %filters)
  %b : Tensor = aten::relu(%a)
  %c : Tensor = aten::conv_transpose2d(%b, %spreaders)
  %y : Tensor = aten::scaled_dot_product_attention(%c, %c, %c)"""
# Each continues from %x, and is repeated.
LINKS = {
    "elementwise": "%x : Tensor = aten::neg(%x)",
    "in place": "%x : Tensor = aten::neg_(%x)",
    "views": "%x : Tensor = aten::t(%x)\n%x : Tensor = aten::relu_(%x)",
    "layers": "%h : Tensor = aten::linear(%x, %weight)\n%h : Tensor = aten::relu(%h)\n"
    "%x : Tensor = aten::add(%h, %x)\n%x : Tensor = aten::tanh(%x)",
    "siblings": "%h : Tensor = aten::linear(%weight, %weight)\n%h : Tensor = aten::linear(%first, %h)\n"
    "%x : Tensor = aten::mul(%h, %x)\n%x : Tensor = aten::tanh(%x)",
}


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def assert_level(what, step, count, tolerance_mib):
    """Caches may fill during the first half."""
    readings = [resident_mib()]
    for half in (range(count // 2), range(count // 2, count)):
        for index in half:
            step(index)
        readings.append(resident_mib())
    print(f"\n{count} {what}: {readings[1] - readings[0]:+.1f} MiB, then {readings[2] - readings[1]:+.1f} MiB")
    assert readings[2] - readings[1] < tolerance_mib


@pytest.fixture(scope="module")
def network():
    weights = {"filters": (8, 4, 3, 3), "spreaders": (8, 8, 2, 2), "unused": (1_200_000,)}
    return packed(NETWORK, **{name: RANDOM.normal(size=sizes) for name, sizes in weights.items()})


def test_memory_is_level_over_many_calls(network):
    module, x = modelrun.load(network), np.ones((1, 4, 5, 5), np.float32)

    def step(index):
        module(x)
        if index % 10 == 0:
            with pytest.raises(modelrun.Error):
                module(x[0, 0])

    assert_level("calls", step, 100_000, 1)


def test_memory_is_level_over_many_shapes(network):
    module = modelrun.load(network)
    shapes = RANDOM.permutation([(1, 4, height, width) for height in range(3, 43) for width in range(3, 53)])
    assert_level("shapes", lambda index: module(np.ones(shapes[index], np.float32)), 2000, 8)


def test_memory_and_descriptors_are_level_over_many_loads(network):
    descriptors = len(os.listdir("/proc/self/fd"))
    assert_level("loads", lambda _: modelrun.load(network).clone()(np.ones((1, 4, 5, 5), np.float32)), 1000, 1)
    assert len(os.listdir("/proc/self/fd")) == descriptors


def cost_of(*words):
    """The processor seconds and peak MiB of a command. A child of this process would inherit its peak."""
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    measure += "use = resource.getrusage(resource.RUSAGE_CHILDREN); "
    measure += "print(use.ru_utime + use.ru_stime, use.ru_maxrss / 1024)"
    report = subprocess.run(["python", "-c", measure, "modelrun", *words], capture_output=True, check=True, text=True)
    return tuple(map(float, report.stdout.split()))


@pytest.mark.parametrize("kind", LINKS)
def test_memory_grows_in_proportion_to_the_program(kind, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 4), np.float32))
    peaks = []
    for nodes in (10_000, 100_000):
        links = (LINKS[kind] + "\n") * (nodes // (LINKS[kind].count("\n") + 1))
        body = f"%first : Tensor = aten::clone(%x)\n{links}%y : Tensor = aten::clone(%x)"
        path = packed(body, weight=np.eye(4))
        loading, running = cost_of("verify", path), cost_of(path, "--input", tmp_path / "x.npy", "--threads", "1")
        print(
            "\n{}, {} nodes: load {:.2f} s, {:.0f} MiB; with a call {:.2f} s, {:.0f} MiB".format(
                kind, nodes, *loading, *running
            )
        )
        peaks.append(running[1])
    assert peaks[1] < 10 * peaks[0]
