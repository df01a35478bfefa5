"""Exports a model that calls a custom operator. Writes model.pkg, x.npy, and PyTorch's result as y.npy."""

import modelrun
import numpy as np
import torch


@torch.library.custom_op("myops::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float = 1.0) -> torch.Tensor:
    return limit * torch.tanh(x / limit)


@soft_clip.register_fake
def _(x: torch.Tensor, limit: float = 1.0) -> torch.Tensor:
    return torch.empty_like(x)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return soft_clip(self.linear(x), 0.5)


if __name__ == "__main__":
    model, x = Model().eval(), torch.randn(2, 4)
    modelrun.export(model, (x,), "model.pkg")
    np.save("x.npy", x.numpy())
    np.save("y.npy", model(x).detach().numpy())
