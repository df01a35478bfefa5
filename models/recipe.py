"""What it takes to turn one model into a package."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import modelrun
import torch
import transformers

Inputs = dict[str, torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Variant:
    build: Callable[[], torch.nn.Module]
    # Keyword arguments for a few calls, of different sizes where the model allows. The first is export's example.
    calls: Callable[[], Sequence[Inputs]]


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    # The real model on real data, which may be downloaded.
    full: Variant
    # The same architecture with a few narrow layers and seeded weights, on seeded data.
    small: Variant
    # For each argument, the dimensions that may vary. Those with one name are equal, and those with none are free.
    dynamic: Mapping[str, Mapping[int, str | None]] = dataclasses.field(default_factory=dict)

    def prepare(self, small: bool = False) -> tuple[torch.nn.Module, Sequence[Inputs]]:
        variant = self.small if small else self.full
        torch.manual_seed(0)
        return variant.build().eval(), variant.calls()

    def export(self, module: torch.nn.Module, example: Inputs, path: Path) -> None:
        names = {name for dims in self.dynamic.values() for name in dims.values()}
        sizes = {
            name: torch.export.Dim(name, max=_LIMITS.get(name)) if name else torch.export.Dim.AUTO for name in names
        }
        shapes = {key: {dim: sizes[name] for dim, name in self.dynamic.get(key, {}).items()} for key in example}
        modelrun.export(module, (), path, example, shapes)


# The shortest table of positions among the text models.
_LIMITS = {"length": 512}


def pretrained(architecture: str, repository: str, **settings: Any) -> Callable[[], torch.nn.Module]:
    """A Hugging Face model in float32."""
    return lambda: getattr(transformers, architecture).from_pretrained(repository, dtype=torch.float32, **settings)


def seeded(architecture: str, **settings: Any) -> Callable[[], torch.nn.Module]:
    """A Hugging Face model with random weights."""

    def build() -> torch.nn.Module:
        model_class = getattr(transformers, architecture)
        return perturbed(model_class(model_class.config_class(**settings)))

    return build


def perturbed(module: torch.nn.Module) -> torch.nn.Module:
    """Moves biases, scales and running statistics off the zeros and ones that they start as, which hide mistakes."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.numel() > 0 and tensor.min() == tensor.max():
            tensor += 0.2 * torch.rand_like(tensor)
    return module
