"""Decoders whose caches have one size for good, so that each step can be replayed as a CUDA graph.

The cache that modelrun.convert_pretrained() gives grows, and so no two of its steps are alike.
"""

from pathlib import Path
from typing import Any
from unittest import mock

import modelrun
import torch
import transformers


def static_cache(owner: torch.nn.Module, name: str, layers: int, shape: tuple[int, int, int]) -> Any:
    """A cache of the given heads, positions and head size, whose tensors are buffers of `owner`."""
    heads, positions, head_size = shape
    cache = transformers.Cache(layers=[transformers.StaticLayer(positions) for _ in range(layers)])
    cache.early_initialization(1, heads, head_size, torch.float32, torch.device("cpu"))
    for index, layer in enumerate(cache.layers):
        for part in ("keys", "values", "cumulative_length"):
            owner.register_buffer(f"{name}_{part}_{index}", getattr(layer, part), persistent=False)
    return cache


class Decoder(torch.nn.Module):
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
        """In place, since reset_state() would also drop the captured graphs."""
        for layer in self.cache.layers:
            layer.cumulative_length.zero_()

    def export(self, path: Path, input_ids: torch.Tensor) -> None:
        length = torch.export.Dim("length", max=self.capacity - 1)
        programs = {"forward": torch.export.export(self, (input_ids,), dynamic_shapes=[{1: length}])}
        with mock.patch.object(self, "forward", self.reset):
            programs["reset"] = torch.export.export(self, ())
        modelrun.convert(programs, path)


class Transcriber(torch.nn.Module):
    """Whisper. encode() listens to a recording, and each decode() then continues its transcript."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config
        heads, layers = config.decoder_attention_heads, config.decoder_layers
        head_size = config.d_model // heads
        self.model = model
        self.written = static_cache(self, "written", layers, (heads, config.max_target_positions, head_size))
        self.heard = static_cache(self, "heard", layers, (heads, config.max_source_positions, head_size))

    def encode(self, input_features: torch.Tensor) -> torch.Tensor:
        encoded = self.model.model.encoder(input_features).last_hidden_state
        for layer, heard, written in zip(
            self.model.model.decoder.layers, self.heard.layers, self.written.layers, strict=True
        ):
            attention = layer.encoder_attn
            for store, projection in ((heard.keys, attention.k_proj), (heard.values, attention.v_proj)):
                store.copy_(projection(encoded).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2))
            written.cumulative_length.zero_()
        return encoded

    def decode(self, input_ids: torch.Tensor) -> torch.Tensor:
        """The logits of the token that follows."""
        cache = transformers.EncoderDecoderCache(self.written, transformers.DynamicCache())
        cache.cross_attention_cache = self.heard
        cache.is_updated = dict.fromkeys(range(len(self.heard.layers)), True)
        # The decoder attends to the cache only if it is also given a recording, which it then ignores.
        decoded = self.model.model.decoder(
            input_ids, encoder_hidden_states=self.heard.layers[0].keys, past_key_values=cache, use_cache=True
        )
        return self.model.proj_out(decoded.last_hidden_state[:, -1])

    def forward(self, input_features: torch.Tensor, input_ids: torch.Tensor) -> torch.Tensor:
        self.encode(input_features)
        return self.decode(input_ids)

    def export(self, path: Path, input_features: torch.Tensor, input_ids: torch.Tensor) -> None:
        length = torch.export.Dim("length", max=self.model.config.max_target_positions - 1)
        program = torch.export.export(self, (input_features, input_ids), dynamic_shapes=[None, {1: length}])
        modelrun.convert(program, path)
