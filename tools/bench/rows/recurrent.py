"""A two-layer LSTM over 100 steps."""

from functools import partial
from typing import Any

from tools.bench.rows.transformers import normal
from tools.bench.workload import Row, Workload


def lstm() -> Any:
    import torch

    return torch.nn.LSTM(128, 256, num_layers=2)


ROWS = [Row("lstm", Workload("lstm", lstm, partial(normal, 100, 1, 128)), group="headline")]
