"""Packages that the converter of release 0.1.0 wrote still load, and give PyTorch's values."""

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_same
from fixtures.make_converted_v1 import Words, running_stream, with_fixed_weights
from outside import ROOT

pytestmark = pytest.mark.parametrize("optimize", [True, False])


@torch.no_grad()
def test_int8_weights(optimize):
    loaded = modelrun.load(ROOT / "tests/fixtures/int8_v1.pkg", optimize=optimize)
    stored = {name: torch.from_numpy(np.array(value)) for name, value in loaded.named_parameters()}
    eager = with_fixed_weights(Words())
    for name in ["embedding.weight", "hidden.weight"]:
        assert stored[name].dtype == torch.int8
        weight = eager.get_parameter(name)
        rounded = stored[name].unflatten(1, (-1, 32)) * stored[f"{name}_scales"].unsqueeze(-1)
        torch.testing.assert_close(rounded.flatten(1), weight, rtol=0, atol=weight.abs().max().item() / 119 / 2)
        weight.copy_(rounded.flatten(1))
    for ids in [torch.tensor([71, 0]), torch.arange(72), torch.tensor([5, 5, 9])]:
        assert_same(loaded(ids), eager(ids))


@torch.no_grad()
def test_scripted_state(optimize):
    loaded = modelrun.load(ROOT / "tests/fixtures/scripted_state_v1.pkg", optimize=optimize)
    eager = running_stream()
    for step, tag in enumerate(["first", "second", "first", "plain"]):
        if step == 2:
            assert loaded.forget() == eager.forget() == 3
        x = torch.randn(1, 3)
        mean, peaks, counts = loaded(x, tag)
        wanted_mean, wanted_peaks, wanted_counts = eager(x, tag)
        assert_same(mean, wanted_mean)
        assert peaks == pytest.approx(wanted_peaks, abs=1e-6)
        assert counts == wanted_counts
