"""The method `preprocess` of an image model: resizing, a central crop and normalisation.

Image processors spell their settings in many ways, and each has rules of its own about them. So the settings are found
by watching what the original does to a few images, and the result is then held against it on others.
"""

import dataclasses
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from modelrun._native import Error, Module
from modelrun.converter.export.written import MethodWriter
from modelrun.converter.graph_text import Variable
from modelrun.converter.pretrained.plan import require_same

# From a Pillow image to [1, 3, height, width].
Original = Callable[[Any], torch.Tensor]

_FILTERS = ("bilinear", "bicubic", "lanczos")
# Pillow keeps more bits of a filter's weights than PyTorch does, in each of two passes. In levels out of 255.
_ROUNDING = 3


class _Resizes(TorchFunctionMode):
    """Notes the size and the filter of each resize, by PyTorch or by Pillow."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[tuple[tuple[int, int], str]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function is torch.nn.functional.interpolate:
            self.seen.append((tuple(result.shape[-2:]), kwargs["mode"]))
        return result

    def of(self, original: Original, pixels: Any) -> tuple[tuple[int, int], str]:
        resize = Image.Image.resize

        def noted(image: Any, size: Any, resample: Any = Image.Resampling.BICUBIC, *args: Any, **kwargs: Any) -> Any:
            self.seen.append(((size[1], size[0]), Image.Resampling(resample).name.lower()))
            return resize(image, size, resample, *args, **kwargs)

        self.seen.clear()
        with self, mock.patch.object(Image.Image, "resize", noted):
            original(Image.fromarray(pixels))
        if len(self.seen) != 1 or self.seen[0][1] not in _FILTERS:
            raise Error(f"The model's images must be resized once, with one of the filters {', '.join(_FILTERS)}")
        return self.seen[0]


def sample_image(height: int, width: int) -> Any:
    """Uneven at every scale, so that a shift by a pixel shows."""
    generator = np.random.default_rng([height, width])
    layers = (generator.integers(256, size=(height // cell + 2, width // cell + 2, 3), dtype="u1") for cell in (3, 40))
    return np.mean([Image.fromarray(layer).resize((width, height)) for layer in layers], 0).astype(np.uint8)


@dataclasses.dataclass
class Preparation:
    original: Original
    filter: str
    # A height and a width, or the length of the shorter side alone.
    resized: tuple[int, ...]
    cropped: tuple[int, int]
    # Whether an odd margin is halved to the even number, and not downwards.
    rounds_to_even: bool
    reverses_channels: bool
    # What a level of 0 becomes in each channel, and what each further level adds.
    black: torch.Tensor
    step: torch.Tensor

    @staticmethod
    def like(original: Original) -> "Preparation":
        def colour(*levels: int) -> torch.Tensor:
            return original(Image.new("RGB", (301, 203), levels))

        black, white, red = (colour(*levels) for levels in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
        if black.dim() != 4 or black.shape[:2] != (1, 3):
            raise Error(f"The model takes an image as {list(black.shape)}, and not as one with three channels")
        cropped, black, white, red = black.shape[2:], *(each[:, :, :1, :1].clone() for each in (black, white, red))
        (wide, filter_), (tall, _) = (_Resizes().of(original, sample_image(*size)) for size in ((203, 301), (301, 203)))
        resized = wide if wide == tall else (min(wide),)
        reverses = bool(red[0, 0] == black[0, 0])
        found = Preparation(original, filter_, resized, tuple(cropped), False, reverses, black, (white - black) / 255)
        found.rounds_to_even = found._halves_margins_to_even()
        return found

    def _halves_margins_to_even(self) -> bool:
        """The two rules differ on a margin that is 3 more than a multiple of 4."""
        height, width = self.resized[0], self.resized[-1]
        while len(self.resized) == 1 and (width - self.cropped[1]) % 4 != 3:
            width += 1
        pixels = sample_image(height, width)
        prepared = self._levels(self.original(Image.fromarray(pixels)))[0].permute(1, 2, 0)
        top, left = (max((size - kept) // 2, 0) for size, kept in zip((height, width), self.cropped, strict=True))
        floored = torch.from_numpy(pixels[top : top + self.cropped[0], left : left + self.cropped[1]])
        floored = floored.flip(2) if self.reverses_channels else floored
        return floored.shape != prepared.shape or bool((floored - prepared).abs().max() > _ROUNDING)

    def _levels(self, prepared: torch.Tensor) -> torch.Tensor:
        return (prepared - self.black) / self.step

    def write(self, method: MethodWriter) -> Variable:
        """From uint8 [height, width, 3] to a batch of one."""
        tensor, number = method.tensor, method.number
        image = method.tensor_argument("image", "uint8", ["height", "width", 3])
        sizes: list[Any] = list(self.resized)
        if len(sizes) == 1:
            given = [method.size(image, dim) for dim in (0, 1)]
            sizes = [number("floordiv", number("mul", size, sizes[0]), number("min", *given)) for size in given]
        planes = tensor("permute", tensor("unsqueeze", image, 0), [0, 3, 1, 2])
        planes = tensor(f"_upsample_{self.filter}2d_aa", planes, sizes, False)
        for dim, (size, kept) in enumerate(zip(sizes, self.cropped, strict=True), start=2):
            margin = number("sub", size, kept)
            start = (
                number("round", number("truediv", margin, 2)) if self.rounds_to_even else number("floordiv", margin, 2)
            )
            planes = tensor("narrow", planes, dim, start, kept)
        planes = tensor("flip", planes, [1]) if self.reverses_channels else planes
        prepared = tensor("add.Tensor", tensor("mul.Tensor", planes, self.step), self.black)
        return method.in_module_dtype(prepared)

    def verify(self, loaded: Module) -> None:
        for size in ((480, 640), (501, 333), (97, 211), (375, 500), (300, 300), (1, 2)):
            pixels = sample_image(*size)
            expected = self._levels(self.original(Image.fromarray(pixels)))
            actual = self._levels(torch.from_numpy(loaded.preprocess(pixels)))
            tolerance = _ROUNDING / max(float(expected.max()), 1)
            require_same(actual, expected, f"a prepared image of {size[1]} by {size[0]} pixels", tolerance)
