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


def with_rounded_weights(module):
    """What the package should compute: float32, from weights rounded to 255 steps in each group of 32 inputs."""
    rounded = copy.deepcopy(module)
    for weight in (each.data for each in rounded.parameters() if each.dim() == 2):
        groups = weight.unflatten(1, (-1, 32))
        step = groups.abs().amax(-1, keepdim=True) / 127
        groups.copy_((groups / step).round() * step)
    return rounded


def test_int8_computes_in_float32_from_rounded_weights(capfd):
    module, ids = language_model(), torch.randint(300, (40,))
    dynamic = [{0: torch.export.Dim("length")}]
    path = exported(module, ids, dynamic=dynamic, quantize="int8")
    assert "results move by at most" in capfd.readouterr().out
    assert path.stat().st_size < 0.4 * exported(module, ids).stat().st_size
    for loaded in both_ways(path):
        for length in (1, 5, 40, 1):
            assert_same(loaded(ids[:length]), with_rounded_weights(module)(ids[:length]).detach(), rtol=1e-4, atol=1e-5)


def test_the_command_quantizes(tmp_path):
    torch.export.save(torch.export.export(language_model(), (torch.arange(3),)), tmp_path / "model.pt2")
    assert main([str(tmp_path / "model.pt2"), "--quantize", "int8"]) == 0
    assert modelrun.load(tmp_path / "model.pkg").body.get_submodule("0").weight.dtype == np.int8


def test_what_cannot_be_quantized_is_refused():
    layer, x = nn.Linear(4, 4).eval(), torch.ones(1, 4)
    with pytest.raises(modelrun.Error, match="nothing to quantize"):
        exported(layer, x, quantize="int8")
    with pytest.raises(modelrun.Error, match="only choice is 'int8'"):
        exported(layer, x, quantize="int4")
    with pytest.raises(modelrun.Error, match="TorchScript"):
        converted(torch.jit.trace(layer, x), quantize="int8")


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
