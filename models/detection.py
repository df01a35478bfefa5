"""Object detection with pretrained weights."""

import torch
import transformers

from models.recipe import Inputs, Recipe, Variant, pretrained, seeded
from models.samples import photographs


def _padded_photographs(*sizes: tuple[int, int, int]) -> list[Inputs]:
    """The last quarter of the last image of each batch counts as padding."""
    calls = []
    for count, height, width in sizes:
        mask = torch.ones(count, height, width, dtype=torch.int64)
        mask[-1, :, 3 * width // 4 :] = 0
        calls.append({"pixel_values": photographs(count, height, width), "pixel_mask": mask})
    return calls


_SMALL_DETR = {
    "backbone_config": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], out_indices=[1]),
    "d_model": 16,
    "num_queries": 5,
    **{f"{half}_layers": 1 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 2 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 32 for half in ("encoder", "decoder")},
}

RECIPES = [
    Recipe(
        "detr",
        Variant(
            pretrained("DetrForObjectDetection", "facebook/detr-resnet-50"),
            lambda: _padded_photographs((2, 256, 320), (1, 427, 640)),
        ),
        Variant(seeded("DetrForObjectDetection", **_SMALL_DETR), lambda: _padded_photographs((2, 32, 40), (1, 27, 50))),
        {"pixel_values": {0: "batch", 2: None, 3: None}, "pixel_mask": {0: "batch", 1: None, 2: None}},
    ),
]
