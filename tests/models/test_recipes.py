"""Every recipe against eager PyTorch: small and seeded by default, and the real model under `-m pretrained`."""

import copy
import dataclasses
import subprocess
from pathlib import Path

import modelrun
import numpy as np
import pytest
import torch
from modelrun.converter.nesting import simplify_result
from torch.utils._pytree import tree_leaves

from models.catalog import RECIPES

TOLERANCE = 1e-4


@dataclasses.dataclass
class Converted:
    module: torch.nn.Module
    calls: list
    path: Path
    # PyTorch's results for the calls.
    expected: list


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            (name, small), id=f"{name}-small" if small else name, marks=() if small else pytest.mark.pretrained
        )
        for small in (True, False)
        for name in RECIPES
    ],
)
def converted(request, tmp_path_factory):
    name, small = request.param
    recipe, path = RECIPES[name], tmp_path_factory.mktemp(name) / "model.pkg"
    module, calls = recipe.prepare(small)
    recipe.export(module, calls[0], path)
    with torch.no_grad():
        expected = [simplify_result(module(**call)) for call in calls]
    yield Converted(module, calls, path, expected)
    path.unlink()


def assert_close(actual, expected, tolerance):
    pairs = zip(tree_leaves(actual), [leaf.numpy() for leaf in tree_leaves(expected)], strict=True)
    for got, wanted in pairs:
        assert np.shape(got) == wanted.shape
        assert np.abs(np.asarray(got, np.float64) - wanted).max() <= tolerance * np.abs(wanted).max()


@pytest.mark.parametrize("optimize", [True, False])
def test_matches_eager_at_every_size(converted, optimize):
    loaded = modelrun.load(converted.path, optimize=optimize)
    for call, expected in zip(converted.calls, converted.expected, strict=True):
        actual = loaded(**{name: tensor.numpy() for name, tensor in call.items()})
        assert isinstance(actual, np.ndarray if isinstance(expected, torch.Tensor) else type(expected))
        assert_close(actual, expected, TOLERANCE)


def assert_about_as_close(actual, rival, expected):
    """In the mean and at the worst, the error is at most twice PyTorch's own in that dtype, plus one rounding."""
    for got, other, wanted in zip(*map(tree_leaves, (actual, rival, expected)), strict=True):
        ours, theirs = np.abs(np.asarray(got, np.float64) - wanted.numpy()), (other.double() - wanted).abs().numpy()
        rounding = torch.finfo(other.dtype).eps * wanted.abs().numpy() if other.is_floating_point() else 0 * ours
        assert (
            ours.mean() <= 2 * theirs.mean() + rounding.mean() / 2 and ours.max() <= 2 * theirs.max() + rounding.max()
        )


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_runs_in_other_dtypes(converted, dtype):
    loaded = modelrun.load(converted.path).to(dtype)
    rival = None if dtype == "float64" else copy.deepcopy(converted.module).to(getattr(torch, dtype))
    for call, expected in list(zip(converted.calls, converted.expected, strict=True))[:2]:
        inputs = {name: x.to(getattr(torch, dtype)) if x.is_floating_point() else x for name, x in call.items()}
        actual = loaded(**inputs)
        assert {str(leaf.dtype) for leaf in tree_leaves(actual)} <= {dtype, "int64", "bool"}
        if rival is None:
            assert_close(actual, expected, TOLERANCE)
        else:
            with torch.no_grad():
                assert_about_as_close(actual, simplify_result(rival(**inputs)), expected)


def test_command_line_matches_eager(converted, tmp_path):
    np.savez(tmp_path / "in.npz", **converted.calls[-1])
    subprocess.run(
        ["modelrun", converted.path, "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"], check=True
    )
    with np.load(tmp_path / "out.npz") as outputs:
        assert_close(list(outputs.values()), converted.expected[-1], TOLERANCE)


def test_keeps_the_parameters_names(converted):
    names = [name for name, _ in modelrun.load(converted.path).named_parameters()]
    assert names == [name for name, _ in converted.module.named_parameters()]


def test_gives_one_answer_however_calls_are_interleaved(converted):
    loaded = modelrun.load(converted.path)
    first, _, again = (tree_leaves(loaded(**converted.calls[index])) for index in (0, -1, 0))
    assert all(map(np.array_equal, first, again))
