"""TorchScript programs: the interpreter's own cost, a small stateful model, and files that run as they are."""

from functools import partial
from pathlib import Path
from typing import Any

from tools.bench.rows import convolutional
from tools.bench.workload import Row, Workload


def scripted(name: str) -> Any:
    import torch

    from tools.bench import scripted_models

    return torch.jit.script(getattr(scripted_models, name)())


def scripted_resnet() -> Any:
    import torch

    return torch.jit.script(convolutional.classifier("resnet50"))


def save_as_torchscript(module: Any, _args: tuple[Any, ...], path: Path) -> None:
    module.save(str(path))


def scalar_loop_inputs() -> list[tuple[Any, ...]]:
    import torch

    return [(torch.tensor(100_000),)]


def tensor_loop_inputs() -> list[tuple[Any, ...]]:
    import torch

    return [(torch.randn(16), torch.tensor(1000))]


def speech_chunks() -> list[tuple[Any, ...]]:
    from models.samples import speech

    return [(chunk,) for chunk in speech()[None].split(512, 1)[200:264]]


SCALAR_LOOP = Workload("scalar-loop", partial(scripted, "ScalarLoop"), scalar_loop_inputs)
TENSOR_LOOP = Workload("tensor-loop", partial(scripted, "TensorLoop"), tensor_loop_inputs)
SILERO = Workload("silero-vad", partial(scripted, "Silero"), speech_chunks)
FILES = [
    Workload(
        "resnet50-pt", scripted_resnet, convolutional.workload("resnet50").inputs, save_package=save_as_torchscript
    ),
    Workload("silero-vad-pt", SILERO.build, SILERO.inputs, save_package=save_as_torchscript),
]

ROWS = [
    *(Row(f"{file.name}-first-result", file, "first result", ("pytorch",), (), group="torchscript") for file in FILES),
    *(Row(file.name, file, "latency", ("pytorch",), (), group="torchscript") for file in FILES),
    Row("scalar-loop", SCALAR_LOOP, rivals=("pytorch",), also=(), threads=1),
    Row("tensor-loop", TENSOR_LOOP, rivals=("pytorch",), also=(), threads=1),
    Row("silero-vad", SILERO, rivals=("silero-onnx",), threads=1),
]
