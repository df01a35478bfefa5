"""TorchScript programs: the interpreter's own cost, and a small stateful model."""

from functools import partial
from typing import Any

from tools.bench.workload import Row, Workload


def scripted(name: str) -> Any:
    import torch

    from tools.bench import scripted_models

    return torch.jit.script(getattr(scripted_models, name)())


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

ROWS = [
    Row("scalar-loop", SCALAR_LOOP, rivals=("pytorch",), also=(), threads=1),
    Row("tensor-loop", TENSOR_LOOP, rivals=("pytorch",), also=(), threads=1),
    Row("silero-vad", SILERO, rivals=("silero-onnx",), threads=1),
]
