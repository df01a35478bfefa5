"""A causal convolutional autoencoder that keeps each layer's last inputs between blocks, as neural audio effects do."""

from pathlib import Path

import torch
from torch import Tensor, nn


class CausalConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(inputs, outputs, size, stride, dilation=dilation)
        self.history = nn.Buffer(torch.zeros(1, inputs, (size - 1) * dilation + 1 - stride))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([self.history, x], -1)
        self.history.copy_(x[..., -self.history.shape[-1] :])
        y: Tensor = self.convolution(x)
        return y


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        dilated = CausalConvolution(width, width, 3, dilation=dilation)
        self.body = nn.Sequential(nn.LeakyReLU(0.2), dilated, nn.LeakyReLU(0.2), nn.Conv1d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = x + self.body(x)
        return y


class Effect(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = 1.0
        widths = (16, 32, 64, 128)
        layers: list[nn.Module] = [CausalConvolution(1, widths[0], 7)]
        for width in widths:
            layers += [
                *(Residual(width, dilation) for dilation in (1, 3, 9)),
                CausalConvolution(width, 2 * width, 8, 4),
            ]
        for width in reversed(widths):
            layers += [nn.ConvTranspose1d(2 * width, width, 4, 4), *(Residual(width, step) for step in (1, 3, 9))]
        self.layers = nn.Sequential(*layers, CausalConvolution(widths[0], 1, 7))

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.layers(x) * self.gain)


def save(path: Path) -> None:
    torch.manual_seed(0)
    torch.jit.script(Effect().eval()).save(path)
