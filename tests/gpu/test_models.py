"""Small, seeded versions of the models that must run on a GPU whole."""

import modelrun
import pytest
import torch
from gpu.moving import to_gpu, to_host
from modelrun.converter.nesting import simplify_result
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.gpu
TOLERANCES = {"float32": 1e-4, "float16": 3e-2, "bfloat16": 2e-1}


def export(name, path):
    """Returns the module, and the keywords of a few calls."""
    from repositories import SMALL, seeded_model

    from models.catalog import RECIPES
    from tools.gpu_check import fixed_caches

    if name in RECIPES:
        module, calls = RECIPES[name].prepare(small=True)
        RECIPES[name].export(module, calls[0], path)
        return module, calls
    calls = [{"input_ids": torch.randint(100, (1, length))} for length in (6, 1)]
    if name == "gpt2":
        sizes = SMALL | {"num_hidden_layers": 1, "initializer_range": 0.2}
        module = fixed_caches.Decoder(seeded_model("AutoModelForCausalLM", name, **sizes))
    else:
        parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
        sizes = {f"{side}_{part}": size for side in ("encoder", "decoder") for part, size in parts.items()}
        sizes |= {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 20, "init_std": 0.2}
        module = fixed_caches.Transcriber(seeded_model("AutoModelForSpeechSeq2Seq", name, **sizes))
        calls = [{"input_features": torch.randn(1, 8, 40), **call} for call in calls]
    module.eval().export(path, **calls[0])
    return module, calls


@pytest.mark.parametrize("name", ["resnet50", "mobilenet-v2", "bert", "vit", "gpt2", "whisper"])
def test_matches_eager_with_no_trip_to_the_host(name, tmp_path, growth):
    module, calls = export(name, tmp_path / "model.pkg")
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


def test_a_pipeline_generates_with_a_cache_that_grows():
    from repositories import SMALL, TEXTS, byte_tokenizer, package_of, saved, seeded_model

    model = seeded_model("AutoModelForCausalLM", "llama", **SMALL | {"num_hidden_layers": 1, "num_key_value_heads": 2})
    path = package_of(saved(model, byte_tokenizer()))
    on_the_gpu, on_the_host = modelrun.pipeline(modelrun.load(path).to("cuda")), modelrun.pipeline(path)
    assert on_the_gpu(TEXTS, max_new_tokens=30) == on_the_host(TEXTS, max_new_tokens=30)
    assert on_the_gpu("Hi", max_new_tokens=5, top_k=1) == on_the_host("Hi", max_new_tokens=5)
