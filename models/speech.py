"""Speech recognisers."""

from pathlib import Path
from typing import Any

import modelrun
import torch
import transformers

from models.generation import static_cache
from models.recipe import Inputs, Recipe, Variant, export_method, pretrained, seeded
from models.samples import SAMPLE_RATE, speech

WAV2VEC2 = "facebook/wav2vec2-base-960h"
WHISPER = "openai/whisper-tiny"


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


def _convert_whisper(transcriber: Transcriber, example: Inputs, path: Path) -> None:
    features, tokens = example["input_features"], example["input_ids"]
    length = {1: torch.export.Dim("length", max=transcriber.model.config.max_target_positions - 1)}
    programs = {
        "encode": export_method(transcriber, "encode", (features,)),
        "decode": export_method(transcriber, "decode", (tokens,), [length]),
        "forward": export_method(transcriber, "forward", (features, tokens), [None, length]),
    }
    modelrun.convert(programs, path)


def _whisper_calls() -> list[Inputs]:
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    features = processor(speech().numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    opening = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    tokens = torch.tensor([processor.tokenizer.convert_tokens_to_ids(opening)])
    return [{"input_features": features, "input_ids": tokens[:, :length]} for length in (4, 1)]


def _wav2vec2_calls() -> list[Inputs]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WAV2VEC2)
    talk = speech()[6 * SAMPLE_RATE :]
    batches = (talk[: 4 * SAMPLE_RATE].reshape(2, -1), talk[None, : 7 * SAMPLE_RATE + 123])
    return [
        {"input_values": extractor(list(batch.numpy()), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values}
        for batch in batches
    ]


_real_whisper = pretrained("WhisperForConditionalGeneration", WHISPER)
_small_whisper = seeded(
    "WhisperForConditionalGeneration",
    vocab_size=100,
    num_mel_bins=8,
    d_model=32,
    max_source_positions=20,
    max_target_positions=80,
    init_std=0.2,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0),
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
    },
)

RECIPES = [
    Recipe(
        "wav2vec2",
        Variant(pretrained("Wav2Vec2ForCTC", WAV2VEC2), _wav2vec2_calls),
        Variant(
            seeded(
                "Wav2Vec2ForCTC",
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=64,
                conv_dim=(8, 8),
                conv_stride=(5, 2),
                conv_kernel=(10, 3),
                num_conv_pos_embeddings=8,
                num_conv_pos_embedding_groups=4,
            ),
            lambda: [{"input_values": torch.randn(size)} for size in ((2, 400), (1, 333))],
        ),
        {"input_values": {0: "batch", 1: None}},
    ),
    Recipe(
        "whisper",
        Variant(lambda: Transcriber(_real_whisper()), _whisper_calls),
        Variant(
            lambda: Transcriber(_small_whisper()),
            lambda: [
                {"input_features": torch.randn(1, 8, 40), "input_ids": torch.randint(100, (1, length))}
                for length in (4, 1)
            ],
        ),
        convert=_convert_whisper,
    ),
]
