"""A result is contiguous wherever PyTorch's is, whatever order the fused convolutions worked in."""

import modelrun
import pytest
import torch
from exporting import assert_same, both_ways, converted, exported, module_of
from modelrun.converter.tensors import to_torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves


def many_endings(self, x):
    y, z = self.first(x), self.second(x)
    deep = self.third(y.relu())
    written = self.third(z)
    part = written[:, 1:3]
    written.mul_(2)
    return {
        "joined": torch.cat([y, z], 1),
        "arithmetic": (y * z, torch.where(y > 0, deep, z), deep + y.mean((2, 3), keepdim=True)),
        "views": [deep[0], deep[:1, 1:3], deep.flatten(2), deep.unsqueeze(2), *deep.chunk(2)],
        "pixels_last": self.first(-x).permute(0, 2, 3, 1),
        "stacked": torch.stack([y, deep]),
        "resized": F.interpolate(y + z, scale_factor=2.0),
        "pooled": F.max_pool2d(y * deep, 2, return_indices=True),
        "written": (part, written),
    }


class Control(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 3, 1)

    def forward(self, x):
        levels = []
        for _ in range(x.size(0)):
            x = self.first(x) * x
            levels.append(x)
        chosen = self.second(x) * x if x.size(0) > 1 else x
        return levels, chosen, torch.cat(levels, 1)


def layers():
    return {"first": nn.Conv2d(3, 4, 3, padding=1), "second": nn.Conv2d(3, 4, 1), "third": nn.Conv2d(4, 4, 1)}


def assert_contiguous_like_eager(module, path):
    x = torch.randn(2, 3, 6, 6)
    for loaded in both_ways(path):
        for image in [x, x, x, x.contiguous(memory_format=torch.channels_last)]:
            with torch.no_grad():
                actual, expected = to_torch(loaded(image)), module(image)
            assert_same(actual, expected, atol=1e-5, rtol=1e-4)
            pairs = enumerate(zip(tree_leaves(actual), tree_leaves(expected), strict=True))
            assert [place for place, (ours, eager) in pairs if eager.is_contiguous() and not ours.is_contiguous()] == []


def test_a_linear_layer_with_a_transposed_residual():
    def forward(self, x):
        tokens = self.first(x).flatten(2).transpose(1, 2)
        channels = self.second(x).flatten(2)
        return (tokens + self.mix(tokens)).transpose(1, 2), channels + self.spread(channels)

    module = module_of(forward, **layers(), mix=nn.Linear(4, 4), spread=nn.Linear(36, 36))
    assert_contiguous_like_eager(module, exported(module, torch.randn(2, 3, 6, 6)))


def test_results_of_every_kind():
    module = module_of(many_endings, **layers())
    assert_contiguous_like_eager(module, exported(module, torch.randn(2, 3, 6, 6)))


def test_results_of_branches_and_loops():
    module = Control().eval()
    assert_contiguous_like_eager(module, converted(torch.jit.script(module)))


@pytest.mark.parametrize("how", ["contiguous", "clone", "to"])
def test_an_order_that_the_model_chose_is_kept(how):
    def forward(self, x):
        y = self.first(x) * self.second(x)
        return getattr(y, how)(memory_format=torch.channels_last), y, x.transpose(2, 3)

    x = torch.randn(2, 3, 6, 6)
    chosen, plain, viewed = modelrun.load(exported(module_of(forward, **layers()), x))(x)
    assert chosen.strides[1] == 4
    assert plain.flags.c_contiguous
    assert viewed.strides[2] == 4
