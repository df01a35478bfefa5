"""Random programs of views, writes, shared values and broadcasts: optimised, unoptimised and eager must agree."""

import copy
import os
import random

import pytest
import torch
import torch.nn.functional as F
from exporting import assert_same, both_ways, exported, module_of
from modelrun.converter.tensors import to_torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

SIZE = 4
# Each takes the module and two square matrices, which may be the same or overlap, and gives a square matrix.
STEPS = [
    lambda m, a, b: a + b,
    lambda m, a, b: a * b[:1],
    lambda m, a, b: a - b.mean(1, keepdim=True),
    lambda m, a, b: a.tanh(),
    lambda m, a, b: a.relu(),
    lambda m, a, b: F.gelu(a),
    lambda m, a, b: a.softmax(0),
    lambda m, a, b: a @ b.tanh() / SIZE,
    lambda m, a, b: m.linear(a),
    lambda m, a, b: (m.linear(a) + b).relu_(),
    lambda m, a, b: m.norm(a + b),
    lambda m, a, b: m.convolution(a.reshape(1, SIZE, 2, 2)).reshape(SIZE, SIZE),
    lambda m, a, b: F.scaled_dot_product_attention(a[None, None], b[None, None], a[None, None])[0, 0],
    lambda m, a, b: torch.cat([a[:1], b[1:]]),
    lambda m, a, b: torch.where(torch.eye(SIZE, dtype=torch.bool), a, b),
    lambda m, a, b: torch.ones(SIZE, SIZE, dtype=a.dtype),
    lambda m, a, b: m.table * 2,
    lambda m, a, b: a.clone(),
    # These give a view, or the tensor itself.
    lambda m, a, b: a.t(),
    lambda m, a, b: a[None].squeeze(0),
    lambda m, a, b: a.to(b.dtype),
    lambda m, a, b: a.detach(),
    lambda m, a, b: F.dropout(a, training=False),
    lambda m, a, b: a.view(2, 2, SIZE).view(SIZE, SIZE),
    lambda m, a, b: m.state,
    # These write.
    lambda m, a, b: a.add_(b.sin()),
    lambda m, a, b: a.mul_(0.5),
    lambda m, a, b: a.relu_(),
    lambda m, a, b: (a[:, 1].fill_(2), a)[1],
    lambda m, a, b: (a[1:3].copy_(b[0].cos()), b)[1],
    lambda m, a, b: (a.diagonal().neg_(), b)[1],
    lambda m, a, b: (a.chunk(2)[1].zero_(), b)[1],
    lambda m, a, b: a.index_put_((torch.tensor([2, 0]),), b[:2].tanh()),
]


def random_module(seed):
    choices = random.Random(seed)
    # Recent values are likelier operands, which makes the chains that fusion looks for.
    steps = [
        (choices.choice(STEPS), *(-1 - min(int(choices.expovariate(0.6)), index + 1) for _ in "ab"))
        for index in range(24)
    ]
    kept = [-1, *choices.sample(range(len(steps)), 4)]

    def forward(self, x, y):
        values = [x, y]
        for step, first, second in steps:
            values.append(step(self, values[first], values[second]))
        return [values[index] for index in kept]

    torch.manual_seed(seed)
    convolution = nn.Sequential(nn.Conv2d(SIZE, SIZE, 3, padding=1), nn.BatchNorm2d(SIZE), nn.ReLU(inplace=True))
    layers = {"linear": nn.Linear(SIZE, SIZE), "norm": nn.LayerNorm(SIZE, eps=0.1), "convolution": convolution}
    return module_of(forward, state=torch.randn(SIZE, SIZE), table=torch.randn(SIZE, SIZE), **layers).requires_grad_(
        False
    )


def blank_region(inputs):
    inputs[:, 1:, 1:] = 0


def one_huge_value(inputs):
    inputs[0, 3, 3] = 1e6


def one_nan(inputs):
    inputs[1, 0, 2] = torch.nan


def one_infinity(inputs):
    inputs[0, 2, 1] = -torch.inf


def integers(inputs):
    inputs.mul_(4).round_()


def results_of(module, inputs):
    inputs = inputs.clone()
    return [*module(*inputs), inputs, module.state]


def assert_as_near(actual, expected, exact):
    """Each element is held to its own size and to PyTorch's error there, so a huge neighbour excuses nothing."""
    for got, wanted, true in zip(map(torch.as_tensor, to_torch(actual)), expected, exact, strict=True):
        slack = 1e-4 * (1 + wanted.abs()) + 20 * (wanted - true).abs().nan_to_num(0, 0)
        is_near = torch.where(
            wanted.isfinite(), (got - wanted).abs() <= slack, (got == wanted) | (got.isnan() & wanted.isnan())
        )
        assert got.dtype == wanted.dtype and is_near.all(), (got, wanted)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODELRUN_RANDOM_GRAPHS", 20))))
def test_random_graph(seed):
    module = random_module(seed)
    path = exported(module, *torch.randn(2, SIZE, SIZE), check=False)
    for spoil in (blank_region, one_huge_value, one_nan, one_infinity, integers):
        inputs = torch.randn(2, SIZE, SIZE)
        spoil(inputs)
        # PyTorch's fused kernel takes a short row of NaN scores for a masked one, and gives zeros.
        with sdpa_kernel(SDPBackend.MATH):
            expected = results_of(copy.deepcopy(module), inputs)
            exact = results_of(copy.deepcopy(module).double(), inputs.double())
        for loaded in both_ways(path):
            assert_as_near(results_of(loaded, inputs), expected, exact)

    packages = both_ways(path)
    for _ in range(3):
        inputs = torch.randn(2, SIZE, SIZE)
        expected = results_of(module, inputs)
        for loaded in packages:
            assert_same(results_of(loaded, inputs), expected, rtol=1e-4, atol=1e-4)
