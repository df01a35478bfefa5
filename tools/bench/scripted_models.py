"""The modules behind rows/scripted.py."""

import io

import torch
from torch import Tensor, nn

from models.wheels import silero_file


class ScalarLoop(nn.Module):
    def forward(self, turns: Tensor) -> Tensor:
        total = 0
        for i in range(int(turns)):
            if i % 3 == 0:
                total += i
            else:
                total -= 1
        return torch.tensor(total)


class TensorLoop(nn.Module):
    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        y = x
        for _ in range(int(turns)):
            y = torch.relu(y * 0.5 + x)
        return y


class Silero(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vad = torch.jit.load(io.BytesIO(silero_file("silero_vad.jit")))

    def forward(self, chunk: Tensor) -> Tensor:
        return self.vad(chunk, 16000)
