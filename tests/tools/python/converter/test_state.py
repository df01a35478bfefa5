"""The module tree, ties and state."""

import copy
import types

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_like_eager, both_ways, converted, exported, module_of
from torch import nn


def test_the_tree_is_eagers():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 1), nn.Sequential(nn.BatchNorm2d(2), nn.ReLU()), nn.Conv2d(2, 1, 1, bias=False)
    ).eval()
    loaded = modelrun.load(exported(model, torch.ones(1, 1, 2, 2)))
    for listing in ("named_parameters", "named_buffers", "named_children"):
        assert [name for name, _ in getattr(loaded, listing)()] == [name for name, _ in getattr(model, listing)()]
    assert "ReLU" in repr(loaded.get_submodule("1.1"))
    assert np.array_equal(loaded.get_submodule("2").weight, model[2].weight.detach())


def test_tied_weights_are_stored_once_and_stay_tied():
    model = nn.Sequential(nn.Embedding(1024, 256), nn.Linear(256, 1024, bias=False))
    model[1].weight = model[0].weight
    path = exported(model, torch.tensor([1]))
    assert 2**20 < path.stat().st_size < 1.1 * 2**20
    loaded = modelrun.load(path).to("float64")
    first, second = (child.weight for child in loaded.children())
    assert first.dtype == np.float64 and np.shares_memory(first, second)


def test_a_counter_starts_afresh_with_each_load():
    def forward(self):
        self.count += 1
        return self.count

    model = module_of(forward, count=torch.tensor(5))
    for path in (exported(model), converted(torch.export.export(model, ()).run_decompositions({}))):
        before = path.read_bytes()
        for loaded in both_ways(path):
            assert [loaded(), loaded(), loaded.clone()(), loaded()] == [6, 7, 8, 8]
        assert path.read_bytes() == before
    assert model.count == 5


def test_assigned_buffers_keep_pythons_meaning():
    def forward(self, x):
        previous = self.a
        self.a, self.b = self.b + x, self.a[:]
        return previous

    assert_like_eager(module_of(forward, a=torch.ones(2), b=torch.zeros(2)), *[(torch.randn(2),) for _ in range(4)])


def test_a_buffer_that_grows_is_refused():
    def forward(self, x):
        self.history = torch.cat([self.history, x])
        return self.history.sum()

    with pytest.raises(modelrun.Error, match="replaces 'history'"):
        exported(module_of(forward, history=torch.zeros(1)), torch.ones(1))


def test_state_that_export_freezes_is_refused():
    def forward(self, x):
        self.calls += 1
        return x * self.calls

    model = module_of(forward, calls=0)
    with pytest.raises(modelrun.Error, match="on the second"):
        exported(model, torch.ones(1))
    assert model.calls == 0


def test_a_cache_in_plain_tensors_is_written_in_place():
    def forward(self, x, position):
        cache = self.caches[0].to(x.dtype)
        cache.index_copy_(0, position, x)
        return cache.sum(0)

    model = module_of(forward, caches=[torch.zeros(4, 2)])
    path = assert_like_eager(model, *[(torch.randn(1, 2), torch.tensor([position])) for position in range(3)])
    graph = modelrun.load(path).forward.optimized_graph
    assert "aten::index_copy_" in graph and "aten::copy_" not in graph and "aten::clone" not in graph


def test_tracing_does_not_advance_the_state():
    def forward(self, x):
        return x + self.cache.length.add_(1)

    model = module_of(forward, length=torch.tensor(0))
    model.cache = types.SimpleNamespace(length=model.length)
    assert modelrun.load(exported(model, torch.tensor(0)))(np.array(0)) == 1
    assert model.length == 0


def export_method(module, name, args):
    module.forward = getattr(module, name)
    return torch.export.export(module, args)


class Register(nn.Module):
    def __init__(self):
        super().__init__()
        self.held = nn.Buffer(torch.zeros(2))

    def store(self, x):
        self.held.copy_(x + torch.tensor([0.0, 0.0]))

    def read(self):
        return self.held * torch.tensor([1.0, 1.0])


@pytest.mark.parametrize("separately", [False, True], ids=["one module", "copies of it"])
def test_methods_share_state(separately):
    first = Register()
    second = copy.deepcopy(first) if separately else first
    path = converted(
        {"store": export_method(first, "store", (torch.ones(2),)), "read": export_method(second, "read", ())}
    )
    for loaded in both_ways(path):
        assert loaded.store(np.float32([3, 4])) is None
        assert loaded.read().tolist() == [3, 4]


def test_unrelated_methods_keep_their_own_weights():
    layers = {"first": nn.Linear(2, 2), "second": nn.Linear(2, 2)}
    x = torch.randn(2)
    loaded = modelrun.load(converted({name: torch.export.export(layer, (x,)) for name, layer in layers.items()}))
    for name, layer in layers.items():
        np.testing.assert_allclose(getattr(loaded, name)(x), layer(x).detach(), atol=1e-6)


def test_integer_buffers_survive_a_change_of_dtype():
    model = module_of(
        lambda self: self.table[self.order],
        table=nn.Parameter(torch.tensor([10.0, 20, 30])),
        order=torch.tensor([2, 0]),
    )
    for loaded in both_ways(exported(model)):
        result = loaded.to("float64")()
        assert (result.tolist(), result.dtype, loaded.order.dtype) == ([30, 10], np.float64, np.int64)


def test_a_mask_of_the_least_float_stays_finite_in_half_precision():
    def forward(self, x):
        least = torch.finfo(x.dtype).min
        masked = (
            x.masked_fill(x > 0, least),
            torch.where(x < 0, x, least),
            x.clone().fill_(-1e9),
            torch.full_like(x, least),
        )
        return torch.stack(masked).softmax(1) * self.one

    for loaded in both_ways(exported(module_of(forward, one=torch.ones(())), torch.ones(2))):
        for dtype in (torch.float16, torch.bfloat16):
            assert np.asarray(loaded.to(dtype)(torch.ones(2, dtype=dtype))).tolist() == [[0.5, 0.5]] * 4


def test_float_literals_widen_and_never_narrow():
    def forward(self, x):
        wide = x.float()
        return (wide * wide + torch.arange(2, dtype=x.dtype, device=x.device)).sqrt().to(x.dtype) * self.one

    for loaded in both_ways(exported(module_of(forward, one=torch.ones(())), torch.ones(2))):
        assert loaded.to("float64")(np.array([1 + 2**-40, 0])).tolist() == [1 + 2**-40, 1]
        assert loaded.to("float16")(np.float16([1000, 0])).tolist() == [1000, 1]


def test_a_complex_literal_widens_with_the_module():
    path = exported(lambda self, x: torch.view_as_real(x.to(torch.complex64)), torch.ones(1))
    for loaded in both_ways(path):
        assert loaded.to("float64")(np.array([1 + 2**-40])).tolist() == [[1 + 2**-40, 0]]
