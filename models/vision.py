"""Image classifiers and encoders with pretrained weights."""

import timm

from models.recipe import Recipe, Variant, perturbed, pretrained, seeded
from models.samples import photograph_calls

_ANY_SIZE = ((2, 224, 224), (1, 224, 224), (3, 160, 288))
_ANY_SMALL_SIZE = ((2, 64, 64), (1, 64, 64), (3, 40, 72))
_SMALL_TRANSFORMER = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}

RECIPES = [
    Recipe(
        "resnet18",
        Variant(lambda: timm.create_model("resnet18.a1_in1k", pretrained=True), photograph_calls("x", *_ANY_SIZE)),
        Variant(
            lambda: perturbed(timm.create_model("resnet18", layers=(1, 1, 1, 1), channels=(8, 16, 24, 32))),
            photograph_calls("x", *_ANY_SMALL_SIZE),
        ),
        {"x": {0: "batch", 2: None, 3: None}},
    ),
    Recipe(
        "resnet50",
        Variant(
            pretrained("ResNetForImageClassification", "microsoft/resnet-50"),
            photograph_calls("pixel_values", *_ANY_SIZE),
        ),
        Variant(
            seeded("ResNetForImageClassification", embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1]),
            photograph_calls("pixel_values", (2, 32, 32), (1, 32, 32)),
        ),
        {"pixel_values": {0: "batch", 2: None, 3: None}},
    ),
    Recipe(
        "vit",
        Variant(
            pretrained("ViTForImageClassification", "google/vit-base-patch16-224"),
            photograph_calls("pixel_values", (2, 224, 224), (1, 224, 224)),
        ),
        Variant(
            seeded("ViTForImageClassification", intermediate_size=64, **_SMALL_TRANSFORMER),
            photograph_calls("pixel_values", (2, 32, 32), (1, 32, 32)),
        ),
        {"pixel_values": {0: "batch"}},
    ),
    Recipe(
        "dinov2",
        Variant(
            pretrained("Dinov2Model", "facebook/dinov2-small"),
            photograph_calls("pixel_values", (2, 224, 252), (1, 224, 224), (1, 140, 308)),
        ),
        Variant(
            seeded("Dinov2Model", **_SMALL_TRANSFORMER), photograph_calls("pixel_values", (2, 40, 48), (1, 24, 64))
        ),
        {"pixel_values": {0: "batch", 2: None, 3: None}},
    ),
]
