"""A speech recogniser that labels each frame."""

import torch
import transformers

from models.recipe import Inputs, Recipe, Variant, pretrained, seeded
from models.samples import SAMPLE_RATE, speech

WAV2VEC2 = "facebook/wav2vec2-base-960h"


def _wav2vec2_calls() -> list[Inputs]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WAV2VEC2)
    talk = speech()[6 * SAMPLE_RATE :]
    batches = (talk[: 4 * SAMPLE_RATE].reshape(2, -1), talk[None, : 7 * SAMPLE_RATE + 123])
    return [
        {"input_values": extractor(list(batch.numpy()), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values}
        for batch in batches
    ]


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
]
