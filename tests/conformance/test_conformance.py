import re
import subprocess
import sys
from pathlib import Path

import modelrun
import pytest
import torch


def test_every_core_operator_of_inference_is_built_in():
    packets = {
        name.partition("::")[2].partition(".")[0]
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    }
    overloads = [
        getattr(getattr(torch.ops.aten, name), each)
        for name in packets
        for each in getattr(torch.ops.aten, name).overloads()
    ]
    core = {overload.name() for overload in overloads if torch.Tag.core in overload.tags}
    assert len(core) > 150
    assert {name for name in core if "backward" not in name} - set(modelrun.operators()) == set()


def test_the_gradients_of_a_seeded_choice_of_opinfo_entries():
    command = [sys.executable, "-m", "tests.conformance.gradients", "--samples=3", "--choose=200"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    right = next(line for line in run.stdout.splitlines() if line.startswith("| right"))
    shares = re.findall(r"([\d.]+)%", right)
    assert len(shares) == 2 and min(map(float, shares)) >= 95, run.stdout


@pytest.mark.parametrize("options", [["--choose=24"], ["--choose=40", "--by-operator"]], ids=["export", "by_operator"])
def test_a_seeded_choice_of_opinfo_entries(options):
    # In a process of its own, because importing OpInfo changes PyTorch's global settings.
    command = [sys.executable, "-m", "tests.conformance", "--samples=2", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    right = next(line for line in run.stdout.splitlines() if line.startswith("| right"))
    assert float(right.split("|")[3].strip(" %")) >= 90, run.stdout
