"""Random programs of views, writes, shared values and broadcasts: optimised, unoptimised and eager must agree."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from exporting import assert_same, both_ways, exported, module_of
from torch import nn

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
    lambda m, a, b: torch.ones(SIZE, SIZE),
    lambda m, a, b: m.table * 2,
    lambda m, a, b: a.clone(),
    # These give a view, or the tensor itself.
    lambda m, a, b: a.t(),
    lambda m, a, b: a[None].squeeze(0),
    lambda m, a, b: a.to(torch.float32),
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


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODELRUN_RANDOM_GRAPHS", 20))))
def test_random_graph(seed):
    module = random_module(seed)
    packages = both_ways(exported(module, *torch.randn(2, SIZE, SIZE), check=False))
    for _ in range(3):
        inputs = torch.randn(2, SIZE, SIZE)
        theirs = inputs.clone()
        expected = module(*theirs)
        for loaded in packages:
            ours = inputs.clone()
            assert_same([loaded(*ours), ours, loaded.state], [expected, theirs, module.state], rtol=1e-4, atol=1e-4)
