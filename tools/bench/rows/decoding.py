"""A Llama of SmolLM2-135M's shape with seeded weights, beside llama.cpp if that is installed."""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tools.bench.rows.transformers import hugging_face, tokens
from tools.bench.workload import Row, Workload


def decoder() -> Any:
    import torch

    class Conversation(torch.nn.Module):
        """Eager's side: each call continues one text."""

        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model, self.cache = model, None

        def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
            output = self.model(input_ids, past_key_values=self.cache, use_cache=True, logits_to_keep=1)
            self.cache = output.past_key_values
            return output.logits[:, 0]

    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return Conversation(hugging_face("LlamaForCausalLM", tie_word_embeddings=True, **sizes, **heads))


def save_package(module: Any, _args: tuple[Any, ...], path: Path, **options: Any) -> None:
    """As a user would, from a folder. That must have a tokenizer, though the benchmark needs none."""
    import modelrun
    import tokenizers
    import transformers

    characters = tokenizers.Tokenizer(tokenizers.models.BPE({chr(code): code for code in range(128)}, []))
    with tempfile.TemporaryDirectory() as folder:
        module.model.save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=characters).save_pretrained(folder)
        modelrun.convert_pretrained(folder, path, **options)


workload = partial(Workload, build=decoder, inputs=partial(tokens, 1, [1] * 64), save_package=save_package)
WORKLOADS = [
    workload("llama-float32"),
    workload("llama-float16", weights="float16", tolerance=0.02),
    workload("llama-int8", weights="int8", save_package=partial(save_package, quantize="int8"), tolerance=0.1),
]
RIVALS = ("llama.cpp",) if find_spec("llama_cpp") else ()
ROWS = [Row(each.name, each, "decode", RIVALS, also=(), group="decode") for each in WORKLOADS]

# Seeded weights have no structure for four bits to keep, and calibration does not change the speed.
save_int4 = partial(save_package, quantize="int4", calibration=["A little text is enough here."])
int4 = partial(workload, weights="int4", save_package=save_int4, tolerance=1)
INT4_WORKLOADS = [
    int4("llama-int4-128", inputs=partial(tokens, 1, [96] + [1] * 64), untimed_calls=1),
    int4("llama-int4-2048", inputs=partial(tokens, 1, [1984] + [1] * 64), untimed_calls=1),
    int4("llama-int4-prompt", inputs=partial(tokens, 1, [512])),
]
ROWS += [Row(each.name, each, rivals=RIVALS, also=(), ours="modelrun-high", group="decode") for each in INT4_WORKLOADS]
