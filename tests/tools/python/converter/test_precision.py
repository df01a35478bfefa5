"""After to(dtype), each product runs in the dtype that it has in PyTorch."""

import copy
import re

import modelrun
import pytest
import torch
import transformers
from exporting import converted, exported, module_of
from torch import nn
from torch.overrides import TorchFunctionMode

PRODUCTS = re.compile(r"linear|matmul|__matmul__|addmm|conv1d|scaled_dot_product_attention")
DECODER = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
}


class Products(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.dtypes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if PRODUCTS.fullmatch(function.__name__):
            self.dtypes.append(str(result.dtype).removeprefix("torch."))
        return result


def assert_products_are_pytorchs(model, inputs, path, dtype=torch.float16):
    inputs = {name: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for name, x in inputs.items()}
    halved = copy.deepcopy(model).to(dtype)
    with torch.no_grad(), Products() as theirs:
        halved(**inputs)
    ours = []

    def observe(name, results, *_):
        if PRODUCTS.fullmatch(name.removeprefix("aten::").partition(".")[0]):
            ours.append(str(results[0].dtype))

    modelrun.load(path, optimize=False).to(dtype).run_method("forward", (), inputs, observer=observe)
    assert ours == theirs.dtypes and ours


def build(family, attention, **settings):
    config = transformers.AutoConfig.for_model(family, **settings)
    kind = {"t5": "Seq2SeqLM", "whisper": "SpeechSeq2Seq"}.get(family, "CausalLM")
    return getattr(transformers, f"AutoModelFor{kind}").from_config(config, attn_implementation=attention).eval()


@pytest.mark.parametrize(
    ("family", "attention", "has_module"),
    [("llama", "sdpa", True), ("llama", "eager", False), ("gemma", "sdpa", False), ("gpt_neox", "eager", True)],
)
def test_decoders(family, attention, has_module):
    heads = {} if family == "gpt_neox" else {"num_key_value_heads": 1, "head_dim": 8}
    model = build(family, attention, **DECODER, **heads)
    inputs = {"input_ids": torch.randint(50, (1, 5)), "attention_mask": torch.ones(1, 5).long(), "use_cache": False}
    path = (
        exported(model, kwargs=inputs, check=False) if has_module else converted(torch.export.export(model, (), inputs))
    )
    assert_products_are_pytorchs(model, inputs, path)


def test_t5():
    model = build("t5", "eager", vocab_size=50, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    inputs = {name: torch.randint(50, (1, 5)) for name in ("input_ids", "decoder_input_ids")} | {"use_cache": False}
    assert_products_are_pytorchs(model, inputs, exported(model, kwargs=inputs, check=False), torch.bfloat16)


def test_whisper():
    sizes = {f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    model = build(
        "whisper", "sdpa", num_mel_bins=4, d_model=8, max_source_positions=5, vocab_size=50, pad_token_id=0, **sizes
    )
    inputs = {"input_features": torch.randn(1, 4, 10), "decoder_input_ids": torch.ones(1, 3).long(), "use_cache": False}
    assert_products_are_pytorchs(model, inputs, exported(model, kwargs=inputs, check=False))


def test_deliberate_upcasts_are_kept():
    def forward(self, x):
        dtype = x.dtype
        x = x.to(self.layer.weight.device)
        scores = nn.functional.linear(x.to(torch.float32), self.layer.weight.float())
        gram = scores @ scores.T
        y = self.layer((scores / gram.amax().sqrt()).to(dtype))
        return y @ self.layer(x).T

    model, inputs = module_of(forward, layer=nn.Linear(4, 4)), {"x": torch.randn(2, 4)}
    for path in (exported(model, kwargs=inputs), converted(torch.export.export(model, (), inputs))):
        assert_products_are_pytorchs(model, inputs, path)
