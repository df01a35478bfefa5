"""Small, seeded versions of the models that must run on a GPU whole."""

import modelrun
import pytest
import torch
from gpu.moving import to_gpu, to_host
from modelrun.converter.nesting import simplify_result
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.gpu
TOLERANCES = {"float32": 1e-4, "float16": 3e-2, "bfloat16": 2e-1}


@pytest.mark.parametrize("name", ["resnet50", "mobilenet-v2", "bert", "vit", "gpt2", "whisper"])
def test_matches_eager_with_no_trip_to_the_host(name, tmp_path, growth):
    from models.catalog import RECIPES

    module, calls = RECIPES[name].prepare(small=True)
    RECIPES[name].export(module, calls[0], tmp_path / "model.pkg")
    calls = [calls[0], *[calls[1]] * 4]
    with torch.no_grad():
        expected = [tree_leaves(simplify_result(module(**call))) for call in calls]

    for dtype, tolerance in TOLERANCES.items():
        loaded, moved = modelrun.load(tmp_path / "model.pkg").to("cuda").to(dtype), to_gpu(calls)
        growth()
        results = [loaded(**call) for call in moved[:2]]
        assert growth()["host_fallbacks"] == 0
        results += [loaded(**call) for call in moved[2:]]
        grown = growth()
        assert (grown["graphs_replayed"], grown["host_transfers"]) == (3, 0)
        for actual, wanted in zip(tree_leaves(to_host(results)), tree_leaves(expected), strict=True):
            assert actual.dtype == getattr(torch, dtype)
            assert (actual.float() - wanted).abs().max() <= tolerance * wanted.abs().max()
