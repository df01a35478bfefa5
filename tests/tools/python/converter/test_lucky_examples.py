"""What export cannot see in one example: other sizes, layouts and values, later calls, and gradients."""

import collections
import time
import types

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_like_eager, assert_same, both_ways, converted, exported, module_of
from torch import nn
from torch.export import Dim


def saved(module, args, folder, **options):
    torch.export.save(torch.export.export(module, args, **options), folder / "model.pt2")
    return folder / "model.pt2"


def encoder(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 2, **options).eval()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize(
    "options", [{}, {"norm": nn.LayerNorm(8), "mask_check": False}, {"enable_nested_tensor": False}]
)
def test_padded_positions_are_as_in_inference(options):
    model = module_of(lambda self, x, pad: self.body(x, src_key_padding_mask=pad), body=encoder(**options))
    masks = [[[0, 0, 0], [0, 0, 0]], [[0, 1, 1], [0, 0, 1]], [[0, 1, 0], [0, 0, 1]]]
    assert_like_eager(model, *[(torch.randn(2, 3, 8), torch.tensor(mask).bool()) for mask in masks])


def test_a_float_mask_that_the_fast_path_misreads_is_refused():
    model = module_of(lambda self, x, bias: self.body(x, bias, is_causal=False), body=encoder())
    with pytest.raises(modelrun.Error, match="set_fastpath_enabled"):
        exported(model, torch.randn(2, 3, 8), torch.randn(3, 3))
    exported(model, torch.randn(2, 3, 8), torch.zeros(3, 3))


def centred(self, x):
    return x - x.mean(0) if x.shape[0] > 1 else x


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_branch_on_a_size_of_one_is_found_from_zeros(dtype):
    def forward(self, x):
        return x - x.flip(0) if x.shape[0] > 1 else x

    with pytest.warns(UserWarning, match="batch is 1"):
        path = exported(forward, torch.zeros(3, 8, dtype=dtype), dynamic=[{0: Dim("batch")}])
    with pytest.raises(modelrun.Error, match="'x'"):
        modelrun.load(path)(torch.ones(1, 8, dtype=dtype))


def test_sizes_of_one_are_tried_together():
    def forward(self, x):
        return -x if x.shape[0] == 1 and x.shape[1] == 1 else x * 2

    with pytest.warns(UserWarning, match="rows is 1 and columns is 1"):
        path = exported(forward, torch.zeros(3, 2), dynamic=[{0: Dim("rows"), 1: Dim("columns")}])
    for loaded in both_ways(path):
        assert loaded(torch.ones(1, 2)).tolist() == [[2, 2]] and loaded(torch.ones(2, 1)).tolist() == [[2], [2]]
        with pytest.raises(modelrun.Error, match="'x'"):
            loaded(torch.ones(1, 1))


@pytest.mark.parametrize("size", [Dim("batch", min=2), Dim.AUTO(min=2), Dim.DYNAMIC(min=2, max=9)])
def test_a_declared_minimum_is_enforced(size):
    loaded = modelrun.load(exported(lambda self, x: -x, torch.zeros(3), dynamic=[{0: size}]))
    with pytest.raises(modelrun.Error, match=r"'x'.*at least 2"):
        loaded(torch.ones(1))


def test_a_declared_range_is_enforced_after_saving(tmp_path):
    shapes = [{0: Dim("batch", min=2, max=9)}]
    loaded = modelrun.load(converted(saved(module_of(centred), (torch.zeros(3, 2),), tmp_path, dynamic_shapes=shapes)))
    assert loaded(torch.ones(2, 2)).tolist() == [[0, 0], [0, 0]]
    for rows in (1, 10):
        with pytest.raises(modelrun.Error, match="'x'"):
            loaded(torch.ones(rows, 2))


def test_an_automatic_size_is_free_though_the_example_has_one():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
    assert_like_eager(model, *[(torch.randn(n, 1, 4, 4),) for n in (1, 3)], dynamic=[{0: Dim.AUTO}])
    with pytest.warns(UserWarning, match=r"x.shape\[0\] is Dim.AUTO, but"):
        exported(lambda self, x: x.reshape(2), torch.ones(1, 2), dynamic={"x": {0: Dim.AUTO}})


def test_a_call_with_another_size_is_told_how_to_free_it():
    for loaded in both_ways(exported(lambda self, x: -x, torch.zeros(1, 2))):
        with pytest.raises(modelrun.Error, match="dynamic_shapes"):
            loaded(torch.ones(3, 2))


def accumulates(self, x):
    self.h = self.h + x
    return self.h


def starts_from_none(self, x):
    self.h = x if self.h is None else self.h + x
    return self.h


def keeps_the_first(self, x):
    self.h = x if self.h is None else self.h
    return x - self.h


def delays(self, x):
    previous, self.h = self.h, x
    return ((x - previous).abs() > 100).float()


def warms_up(self, x):
    self.h.steps += 1
    return x if self.h.steps < 1000 else -x


def appends(self, x):
    self.h.append(x)
    return sum(self.h)


def is_first_once(self, x):
    was_first, self.h = self.h, False
    return x if was_first else 2 * x


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize(
    ("forward", "state"),
    [
        (accumulates, torch.zeros(2)),
        (starts_from_none, None),
        (keeps_the_first, None),
        (delays, torch.zeros(2)),
        (warms_up, types.SimpleNamespace(steps=0)),
        (appends, collections.deque(maxlen=3)),
        (is_first_once, True),
    ],
)
def test_state_in_python_is_refused_from_zeros(forward, state):
    model = module_of(forward)
    model.h, before = state, repr(state)
    with pytest.raises(modelrun.Error, match=r"second.*register_buffer"):
        exported(model, torch.zeros(2))
    assert model.h is state and repr(state) == before


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_notes_and_lazy_tables_are_not_state():
    def forward(self, x):
        self.table = torch.arange(2.0) if self.table is None else self.table
        self.latest, self.notes["time"] = x * 2, time.perf_counter()
        return x + self.table

    assert_like_eager(module_of(forward, table=None, notes={}), (torch.zeros(2),), (torch.ones(2),))


def test_a_difference_that_zeros_hide_is_found():
    with pytest.raises(modelrun.Error, match="with other values"):
        exported(lambda self, x: x * (2 if torch.compiler.is_exporting() else 3), torch.zeros(2))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x.contiguous().div_(255),
        lambda self, x: (x.contiguous().view(-1).add_(1), x * 1),
        lambda self, x: (x[1:].contiguous().zero_(), x * 1),
        lambda self, x: (lambda y: (y.contiguous().neg_(), y))(x * 2),
        lambda self, x: (x.contiguous(), x.mul_(2)),
        lambda self, x: x.clone().div_(255),
        lambda self, x: x.reshape(-1).div_(255),
    ],
)
def test_a_copy_that_the_example_did_not_need_still_protects_the_argument(forward):
    for loaded in both_ways(exported(forward, torch.zeros(3, 3))):
        for layout in (torch.Tensor.t, torch.Tensor.detach):
            ours, theirs = (layout(torch.arange(9.0).reshape(3, 3)) for _ in range(2))
            assert_same([loaded(ours), ours], [forward(None, theirs), theirs])


def test_a_written_argument_keeps_its_layout_where_copies_may_be_lost(tmp_path):
    paths = (
        converted(saved(module_of(lambda self, x: x.contiguous().div_(2)), (torch.zeros(2, 2),), tmp_path)),
        exported(lambda self, x: (x if x.is_contiguous() else x.clone()).div_(2), torch.zeros(2, 2)),
    )
    for loaded in (each for path in paths for each in both_ways(path)):
        x = np.ones((2, 2), np.float32)
        with pytest.raises(modelrun.Error, match=r"argument x.*contiguous"):
            loaded(x.T)
        assert x.min() == 1 and loaded(x).max() == 0.5


def gradient_of(loaded, values):
    x = modelrun.Tensor(np.float32(values)).requires_grad_()
    loaded(x).backward()
    return x.grad.tolist()


@pytest.mark.parametrize("region", [torch.no_grad, torch.inference_mode])
def test_no_grad_regions_are_kept(region):
    def forward(self, x):
        y = x * 1
        with region():
            scale = x.float().abs().sum()
            y.clamp_(max=1.5)
        return (x * scale.clone() + y + x.data + (x * 1).detach_()).sum()

    with torch.no_grad():
        path = exported(forward, torch.zeros(2))
    for loaded in both_ways(path):
        assert gradient_of(loaded, [1, 2]) == [4, 4]


def test_a_no_grad_region_is_kept_after_saving(tmp_path):
    def forward(self, x):
        with torch.no_grad():
            scale = x.float().abs().sum()
        return (x * scale).sum()

    for loaded in both_ways(converted(saved(module_of(forward), (torch.zeros(2),), tmp_path))):
        assert gradient_of(loaded, [1, 2]) == [3, 3]


def function_of(forward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(lambda _, gradient: -gradient)}
    return type("Negated", (torch.autograd.Function,), members)


@pytest.mark.parametrize("body", [lambda _, x: x, lambda _, x: x * 1, lambda _, x: (x > 0).float()])
def test_a_custom_backward_is_an_error_when_differentiated(body):
    apply = function_of(body).apply
    path = assert_like_eager(lambda self, x: (apply(x) + x).sum(), (torch.randn(2),))
    for loaded in both_ways(path):
        with pytest.raises(modelrun.Error, match="custom_backward"):
            gradient_of(loaded, [1, 2])


def test_a_custom_backward_is_found_after_saving(tmp_path):
    class Negated(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.view_as(x)

    def forward(self, x):
        return Negated.apply(x).sum()

    loaded = modelrun.load(converted(saved(module_of(forward), (torch.zeros(2),), tmp_path)))
    with pytest.raises(modelrun.Error, match="custom_backward"):
        gradient_of(loaded, [1, 2])


@pytest.mark.parametrize("mapping", [dict, collections.UserDict])
def test_a_mapping_of_arguments_is_keywords(mapping, tmp_path):
    example = mapping(b=torch.ones(1), a=torch.ones(1))
    modelrun.export(module_of(lambda self, a=None, b=None, **_: a - b), example, tmp_path / "keywords.pkg")
    assert modelrun.load(tmp_path / "keywords.pkg")(a=torch.ones(1), b=torch.zeros(1)) == 1
    modelrun.export(module_of(lambda self, batch: batch["a"] - batch["b"]), example, tmp_path / "one.pkg")
    assert modelrun.load(tmp_path / "one.pkg")({"a": torch.ones(1), "b": torch.zeros(1)}) == 1
