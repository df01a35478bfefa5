"""Recurrent modules through a package, where their weights are packed once."""

import modelrun
import numpy as np
import pytest
import torch
from torch import nn


class Stack(nn.Module):
    """Two cells of one shape must not share packed weights, and each is used several times."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 8, batch_first=True)
        self.first = nn.LSTMCell(8, 8)
        self.second = nn.LSTMCell(8, 8)

    def forward(self, x):
        y = self.gru(self.lstm(x)[0])[0]
        state = self.first(y[:, 0])
        for step in range(1, 3):
            state = self.second(y[:, step], self.first(y[:, step], state))
        return state[0] + state[1]


@pytest.mark.parametrize("scripted", [False, True])
def test_equal_to_eager_before_and_after_conversion(tmp_path, scripted):
    torch.manual_seed(0)
    module, x, path = Stack().eval(), torch.randn(2, 4, 5), tmp_path / "stack.pkg"
    if scripted:
        modelrun.convert(torch.jit.script(module), path)
    else:
        modelrun.export(module, (x,), path)
    loaded = modelrun.load(path)
    expected = module(x).detach().numpy()
    for dtype, tolerance in [("float32", 1e-6), ("float32", 1e-6), ("float64", 1e-6), ("float16", 5e-3)]:
        loaded.to(dtype)
        np.testing.assert_allclose(np.asarray(loaded(x.numpy().astype(dtype))), expected, atol=tolerance)
