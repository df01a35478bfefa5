import copy
import pydoc_data.topics

import modelrun
import numpy as np
import pytest
import torch
import transformers
from exporting import assert_same, both_ways, converted, exported, module_of
from modelrun.converter.__main__ import main
from torch import nn


def language_model():
    embedding, head = nn.Embedding(300, 64), nn.Linear(64, 300)
    head.weight = embedding.weight
    body = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 64))
    return module_of(
        lambda self, ids: self.head(self.body(self.embedding(ids))), embedding=embedding, body=body, head=head
    )


def with_rounded_weights(module, path):
    """What the package should compute: float32, from its weights, none of which is off by over half a step."""
    stored = {name: torch.from_numpy(np.array(value)) for name, value in modelrun.load(path).named_parameters()}
    rounded = copy.deepcopy(module)
    for name, weight in rounded.named_parameters():
        if weight.dim() == 2:
            groups = weight.data.unflatten(1, (-1, 32))
            kept = stored[name].view_as(groups) * stored[f"{name}_scales"].unsqueeze(-1)
            assert ((kept - groups).abs() <= groups.abs().amax(-1, keepdim=True) / 119 / 2).all()
            groups.copy_(kept)
    return rounded


def test_int8_computes_in_float32_from_rounded_weights(capfd):
    module, ids = language_model(), torch.randint(300, (40,))
    dynamic = [{0: torch.export.Dim("length")}]
    path = exported(module, ids, dynamic=dynamic, quantize="int8")
    assert "results move by at most" in capfd.readouterr().out
    assert path.stat().st_size < 0.4 * exported(module, ids).stat().st_size
    rounded = with_rounded_weights(module, path)
    for loaded in both_ways(path):
        for length in (1, 5, 40, 1):
            assert_same(loaded(ids[:length]), rounded(ids[:length]).detach(), rtol=1e-4, atol=1e-5)


def test_the_weights_of_large_inputs_are_rounded_best():
    layer = nn.Linear(64, 256).eval()
    sizes = torch.ones(64).index_fill(0, torch.tensor([3, 40]), 100)
    x = torch.randn(16, 64) * sizes

    def error_after(example):
        loaded = modelrun.load(exported(layer, example, quantize="int8"))
        return (torch.as_tensor(loaded(x)) - layer(x).detach()).norm()

    assert error_after(torch.randn(16, 64) * sizes) < error_after(torch.zeros(16, 64)) / 3


@pytest.mark.parametrize("fill", [torch.nan, torch.inf, 1e30])
def test_an_odd_example_does_no_harm(fill):
    layer, x = nn.Linear(64, 64).eval(), torch.randn(2, 64)
    path = exported(layer, torch.full((2, 64), fill), quantize="int8", check=False)
    assert_same(modelrun.load(path)(x), with_rounded_weights(layer, path)(x).detach(), rtol=1e-4, atol=1e-5)


def test_quantizing_leaves_the_state_as_it_was():
    module = module_of(lambda self, x: self.layer(x) + self.calls.add_(1), layer=nn.Linear(64, 64))
    module.register_buffer("calls", torch.zeros(1))
    loaded = modelrun.load(exported(module, torch.ones(1, 64), quantize="int8"))
    assert module.calls.item() == np.asarray(loaded.calls).item() == 0


def test_the_command_quantizes(tmp_path):
    torch.export.save(torch.export.export(language_model(), (torch.arange(3),)), tmp_path / "model.pt2")
    assert main([str(tmp_path / "model.pt2"), "--quantize", "int8"]) == 0
    assert modelrun.load(tmp_path / "model.pkg").body.get_submodule("0").weight.dtype == np.int8


@pytest.mark.scripts
def test_what_cannot_be_quantized_is_refused():
    layer, x = nn.Linear(4, 4).eval(), torch.ones(1, 4)
    with pytest.raises(modelrun.Error, match="nothing to quantize"):
        exported(layer, x, quantize="int8")
    with pytest.raises(modelrun.Error, match="the choices are 'int8', 'int4', 'w8a8'"):
        exported(layer, x, quantize="int2")
    layer, x = nn.Linear(64, 64).eval(), torch.randn(2, 64)
    for options, message in [
        ({"quantize": None, "calibration": [x]}, "say how with quantize"),
        ({"calibration": x}, "must be a list of batches"),
        ({"calibration": []}, "no batch"),
        ({"calibration": [x[:, :9]]}, "'forward' fails on inputs"),
        ({"max_error": 0}, "must be a positive share"),
        ({"max_error": 1e-9, "quantize": "int4"}, "cannot be met"),
    ]:
        with pytest.raises(modelrun.Error, match=message):
            exported(layer, x, check=False, **{"quantize": "w8a8"} | options)
    with pytest.raises(modelrun.Error, match="give calibration"):
        converted(torch.jit.trace(layer, x), quantize="w8a8", max_error=0.1)


@pytest.mark.pretrained
def test_the_perplexity_of_gpt2_rises_by_under_one_percent():
    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2", use_cache=False).eval()
    text = " ".join(pydoc_data.topics.topics["specialnames"].split())
    windows = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")(text, return_tensors="pt").input_ids
    windows = windows[0, : 8 * 512].view(8, 1, 512)
    loaded = modelrun.load(exported(model, windows[0], quantize="int8"))

    @torch.no_grad()
    def perplexity(run):
        losses = [
            nn.functional.cross_entropy(torch.as_tensor(run(ids)["logits"])[0, :-1], ids[0, 1:]) for ids in windows
        ]
        return torch.stack(losses).mean().exp().item()

    exact, quantized = perplexity(model), perplexity(loaded)
    print(f"perplexity {exact:.3f} in float32, and {quantized:.3f} with int8 weights")
    assert quantized < 1.01 * exact
