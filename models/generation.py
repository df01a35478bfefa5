"""Language models that keep their keys and values between calls."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import modelrun
import numpy as np
import torch
import transformers

from models.recipe import Inputs, Recipe, Variant, export_method, pretrained, seeded

PROMPT = "The best way to learn a language is"


def static_cache(owner: torch.nn.Module, name: str, layers: int, shape: tuple[int, int, int]) -> Any:
    """A cache of the given heads, positions and head size, whose tensors are buffers of `owner`."""
    heads, positions, head_size = shape
    cache = transformers.Cache(layers=[transformers.StaticLayer(positions) for _ in range(layers)])
    cache.early_initialization(1, heads, head_size, torch.float32, torch.device("cpu"))
    for index, layer in enumerate(cache.layers):
        for part in ("keys", "values", "cumulative_length"):
            owner.register_buffer(f"{name}_{part}_{index}", getattr(layer, part), persistent=False)
    return cache


class CachedDecoder(torch.nn.Module):
    """Each call continues one text, until reset()."""

    def __init__(self, model: Any, capacity: int = 256) -> None:
        super().__init__()
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        head_size = config.hidden_size // config.num_attention_heads
        self.model = model
        self.capacity = capacity
        self.cache = static_cache(self, "cache", config.num_hidden_layers, (heads, capacity, head_size))

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        """The logits of the token that follows."""
        return self.model(input_ids, past_key_values=self.cache, use_cache=True, logits_to_keep=1).logits[:, 0]

    def reset(self) -> None:
        for layer in self.cache.layers:
            layer.cumulative_length.zero_()


def generate(step: Callable[[Any], Any], prompt: Sequence[int], count: int, stop: int | None = None) -> list[int]:
    """Up to `count` greedy tokens. `step` takes the tokens that it has not seen, and gives the next one's logits."""
    tokens: list[int] = []
    while len(tokens) < count and tokens[-1:] != [stop]:
        tokens.append(int(np.argmax(step(torch.tensor([tokens[-1:] or list(prompt)])))))
    return tokens


def _convert(decoder: CachedDecoder, example: Inputs, path: Path) -> None:
    length = torch.export.Dim("length", max=decoder.capacity - 1)
    forward = export_method(decoder, "forward", (example["input_ids"],), [{1: length}])
    modelrun.convert({"forward": forward, "reset": export_method(decoder, "reset", ())}, path)


def _decoder(name: str, architecture: str, repository: str, **small: Any) -> Recipe:
    def prompt() -> torch.Tensor:
        return transformers.AutoTokenizer.from_pretrained(repository)(PROMPT, return_tensors="pt").input_ids

    def calls(tokens: torch.Tensor) -> list[Inputs]:
        return [{"input_ids": part} for part in (tokens, tokens[:, :1], tokens[:, 1:4])]

    real = pretrained(architecture, repository)
    # Large weights keep a random model from repeating one token.
    random = seeded(architecture, vocab_size=100, bos_token_id=0, eos_token_id=0, initializer_range=0.2, **small)
    return Recipe(
        name,
        Variant(lambda: CachedDecoder(real()), lambda: calls(prompt())),
        Variant(lambda: CachedDecoder(random()), lambda: calls(torch.randint(100, (1, 6)))),
        convert=_convert,
    )


RECIPES = [
    _decoder("gpt2", "GPT2LMHeadModel", "openai-community/gpt2", n_embd=32, n_layer=1, n_head=2),
    _decoder(
        "smollm2",
        "LlamaForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    ),
]
