"""TorchScript programs: the interpreter's own cost, and a small stateful model."""

import io
from typing import Any

from tools.bench.workload import Row, Workload

SCALAR_LOOP = """
def forward(self, turns: Tensor):
    total = 0
    for i in range(int(turns)):
        if i % 3 == 0:
            total += i
        else:
            total -= 1
    return torch.tensor(total)
"""

TENSOR_LOOP = """
def forward(self, x: Tensor, turns: Tensor):
    y = x
    for _ in range(int(turns)):
        y = torch.relu(y * 0.5 + x)
    return y
"""


def compiled(source: str, **children: Any) -> Any:
    import torch

    module = torch.nn.Module()
    for name, child in children.items():
        module.add_module(name, child)
    scripted = torch.jit.script(module)
    scripted.define(source)
    return scripted


def scalar_loop_inputs() -> list[tuple[Any, ...]]:
    import torch

    return [(torch.tensor(100_000),)]


def tensor_loop_inputs() -> list[tuple[Any, ...]]:
    import torch

    return [(torch.randn(16), torch.tensor(1000))]


def silero() -> Any:
    import torch

    from models.wheels import silero_file

    vad = torch.jit.load(io.BytesIO(silero_file("silero_vad.jit")))
    return compiled("def forward(self, chunk: Tensor):\n    return self.vad(chunk, 16000)", vad=vad)


def speech_chunks() -> list[tuple[Any, ...]]:
    from models.samples import speech

    return [(chunk,) for chunk in speech()[None].split(512, 1)[200:264]]


def interpreter_row(name: str, source: str, inputs: Any) -> Row:
    workload = Workload(name, lambda: compiled(source), inputs)
    return Row(name, workload, rivals=("pytorch",), also=(), threads=1)


ROWS = [
    interpreter_row("scalar-loop", SCALAR_LOOP, scalar_loop_inputs),
    interpreter_row("tensor-loop", TENSOR_LOOP, tensor_loop_inputs),
    Row("silero-vad", Workload("silero-vad", silero, speech_chunks), rivals=("silero-onnx",), threads=1),
]
