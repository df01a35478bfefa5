"""The models of the check, with seeded weights, since there may be no network."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import modelrun
import torch
import torchvision
import transformers

from models.recipe import perturbed
from tools.gpu_check import fixed_caches


@dataclasses.dataclass
class Workload:
    """A model that takes a batch of one tensor, and whose first result is checked."""

    model: Any
    make_input: Callable[[int], torch.Tensor]

    def export(self, path: Path) -> None:
        modelrun.export(self.model, (self.make_input(2),), path, dynamic_shapes=({0: torch.export.Dim.AUTO},))

    def calls(self) -> list[tuple[torch.Tensor, ...]]:
        """Enough of one size for the last to be a replay."""
        return [(self.make_input(batch),) for batch in (3, 1, 1, 1)]

    def expected(self, model: Any, calls: list[tuple[torch.Tensor, ...]]) -> list[torch.Tensor]:
        """The results of the calls, made in order, from a copy of the model in any dtype."""
        return [first_tensor(model(*call)) for call in calls]


class Decoder(Workload):
    """Each call continues one text. PyTorch's answer comes from the whole text, with no cache."""

    def export(self, path: Path) -> None:
        fixed_caches.Decoder(self.model).eval().export(path, self.make_input(6))

    def calls(self) -> list[tuple[torch.Tensor, ...]]:
        return [(self.make_input(length),) for length in (20, 1, 1, 1)]

    def expected(self, model: Any, calls: list[tuple[torch.Tensor, ...]]) -> list[torch.Tensor]:
        texts = [torch.cat([call[0] for call in calls[:end]], 1) for end in range(1, len(calls) + 1)]
        return [model(text, use_cache=False).logits[:, -1] for text in texts]


class Transcriber(Workload):
    def export(self, path: Path) -> None:
        fixed_caches.Transcriber(self.model).eval().export(path, *self.calls()[0])

    def calls(self) -> list[tuple[torch.Tensor, ...]]:
        return [(self.make_input(1), torch.randint(1000, (1, length))) for length in (4, 1, 1, 1)]

    def expected(self, model: Any, calls: list[tuple[torch.Tensor, ...]]) -> list[torch.Tensor]:
        return [model(heard, decoder_input_ids=tokens, use_cache=False).logits[:, -1] for heard, tokens in calls]


class _PaddedBert(torch.nn.Module):
    """Token 0 is padding."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.bert = transformers.BertModel(config)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens, attention_mask=tokens != 0).last_hidden_state


def first_tensor(result: Any) -> Any:
    return next(iter(result.values())) if isinstance(result, dict) else result


def _calibrated(model: torch.nn.Module, images: torch.Tensor) -> torch.nn.Module:
    """Gives batch norm the statistics that it would have learnt, without which half precision overflows."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            # Small scales keep a random network from amplifying every rounding.
            layer.weight.data.uniform_(0.1, 0.5)
            layer.bias.data.uniform_(0.0, 0.5)
    with torch.no_grad():
        model.train()(images)
    return model


def build(name: str, small: bool) -> Workload:
    """`small` leaves out most of the layers and the input, for a machine with no GPU."""
    torch.manual_seed(0)
    layers, side, length = (1, 64, 32) if small else (12, 224, 128)
    vocabulary = {"vocab_size": 1000} if small else {}

    def images(batch: int) -> torch.Tensor:
        return torch.randn(batch, 3, side, side)

    def sentences(batch: int) -> torch.Tensor:
        return torch.randint(1, 1000, (batch, length)) * (torch.arange(length) < length - 5)

    if name == "resnet50":
        resnet = torchvision.models.resnet
        model = resnet.ResNet(resnet.Bottleneck, [1, 1, 1, 1] if small else [3, 4, 6, 3])
        return Workload(_calibrated(model, images(8)).eval(), images)
    if name == "mobilenet-v2":
        blocks = [[1, 16, 1, 1], [6, 24, 2, 2]] if small else None
        model = torchvision.models.MobileNetV2(inverted_residual_setting=blocks)
        return Workload(_calibrated(model, images(8)).eval(), images)
    if name == "bert":
        config = transformers.BertConfig(num_hidden_layers=layers, **vocabulary)
        return Workload(perturbed(_PaddedBert(config)).eval(), sentences)
    if name == "vit":
        config = transformers.ViTConfig(num_hidden_layers=layers, image_size=side)
        return Workload(perturbed(transformers.ViTModel(config)).eval(), images)
    if name == "gpt2":
        config = transformers.GPT2Config(n_layer=layers, bos_token_id=0, eos_token_id=0, **vocabulary)
        model = perturbed(transformers.GPT2LMHeadModel(config))
        return Decoder(model.eval(), lambda count: torch.randint(1000, (1, count)))
    fewer = {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50} if small else {}
    model = perturbed(transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**fewer)))
    return Transcriber(model.eval(), lambda batch: torch.randn(batch, 80, 2 * model.config.max_source_positions))


def placed(tensor: torch.Tensor, device: str, dtype: torch.dtype) -> torch.Tensor:
    return tensor.to(device, dtype if tensor.is_floating_point() else tensor.dtype)


def forbid_tf32() -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
