"""Image models with seeded weights, which between them use most kinds of convolution, pooling and resizing."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
import torchvision
from torch import nn
from torchvision.models import convnext, efficientnet

from models.recipe import Recipe, Variant, perturbed
from models.samples import photograph_calls, photographs


class UNet(nn.Module):
    """Goes down by max-pooling, and up by transposed convolution and by bilinear resizing in turn."""

    def __init__(self, widths: Sequence[int], classes: int = 5) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))[::-1]
        self.encoders = nn.ModuleList(_double_convolution(*pair) for pair in itertools.pairwise([3, *widths]))
        self.expanders = nn.ModuleList(
            nn.Upsample(scale_factor=2, mode="bilinear") if level % 2 else nn.ConvTranspose2d(wide, wide, 2, 2)
            for level, (_, wide) in enumerate(pairs)
        )
        self.decoders = nn.ModuleList(_double_convolution(narrow + wide, narrow) for narrow, wide in pairs)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for encoder in self.encoders:
            skips.append(encoder(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for expander, decoder in zip(self.expanders, self.decoders, strict=True):
            skip, x = skips.pop(), expander(x)
            # Pooling dropped the last row or column of an odd size.
            x = nn.functional.pad(x, (0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]))
            x = decoder(torch.cat([skip, x], dim=1))
        logits: torch.Tensor = self.head(x)
        return logits


def _double_convolution(inputs: int, outputs: int) -> nn.Module:
    block = torchvision.ops.Conv2dNormActivation
    return nn.Sequential(block(inputs, outputs), block(outputs, outputs))


def _calibrated(build: Callable[[], nn.Module], side: int) -> nn.Module:
    """Lets the batch norms see data, without which a deep random network's activations vanish."""
    module = perturbed(build())
    norms = [layer for layer in module.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        with torch.no_grad():
            module(photographs(2, side, side) + torch.randn(2, 3, side, side))
    return module


def _recipe(name: str, full: Callable[[], nn.Module], small: Callable[[], nn.Module], any_size: bool = True) -> Recipe:
    def variant(build: Callable[[], nn.Module], side: int, other: tuple[int, int]) -> Variant:
        calls = photograph_calls("x", (2, side, side), (1, *(other if any_size else (side, side))))
        return Variant(functools.partial(_calibrated, build, side), calls)

    dynamic = {0: "batch", 2: None, 3: None} if any_size else {0: "batch"}
    return Recipe(name, variant(full, 224, (170, 285)), variant(small, 32, (27, 44)), {"x": dynamic})


def _small_mobilenet_v3() -> nn.Module:
    block = functools.partial(torchvision.models.mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1.0)
    return torchvision.models.MobileNetV3(
        [block(16, 3, 16, 16, False, "RE", 1), block(16, 5, 40, 24, True, "HS", 2)], 32, 10
    )


RECIPES = [
    _recipe(
        "mobilenet-v2",
        torchvision.models.mobilenet_v2,
        lambda: torchvision.models.MobileNetV2(10, 0.25, [[1, 32, 1, 1], [6, 64, 2, 2]]),
    ),
    _recipe("mobilenet-v3", torchvision.models.mobilenet_v3_large, _small_mobilenet_v3),
    _recipe(
        "efficientnet",
        torchvision.models.efficientnet_b0,
        lambda: efficientnet.EfficientNet([efficientnet.MBConvConfig(4, 5, 2, 8, 16, 2)], 0.2, num_classes=10),
    ),
    _recipe(
        "convnext",
        torchvision.models.convnext_tiny,
        lambda: convnext.ConvNeXt(
            [convnext.CNBlockConfig(8, 16, 1), convnext.CNBlockConfig(16, None, 1)], num_classes=10
        ),
    ),
    # Swin chooses its padding and its shifts in Python, so an export holds for one image size.
    _recipe(
        "swin",
        torchvision.models.swin_t,
        lambda: torchvision.models.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [3, 3], num_classes=10),
        any_size=False,
    ),
    _recipe("unet", lambda: UNet([32, 64, 128, 256, 512]), lambda: UNet([4, 8, 16])),
]
