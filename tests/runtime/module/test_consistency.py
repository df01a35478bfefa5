"""A module is one thing: its ties, its state after a stopped call, its pickles, and the file under it."""

import os
import pickle
import shutil

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_same, both_ways, converted, exported, module_of
from runtime.graphs import packed
from torch import Tensor, nn
from torch.utils._pytree import tree_map

X = np.ones(2, np.float32)


def each_moment(path, *args):
    """The package with optimisation and without, after no call, one and two."""
    for calls in range(3):
        for loaded in both_ways(path):
            for _ in range(calls):
                loaded(*args)
            yield loaded


@pytest.mark.parametrize("name", ["0", "1"])
def test_a_tie_is_one_slot(name):
    model = nn.Sequential(nn.Embedding(40, 16), nn.Linear(16, 40, bias=False))
    model[1].weight = model[0].weight
    tokens = torch.tensor([1, 2])
    weight = torch.randn(40, 16)
    for loaded in each_moment(exported(model, tokens), tokens):
        twin = loaded.clone()
        loaded.get_submodule(name).weight = weight
        assert len(loaded.parameters()) == 1
        for _ in range(3):
            assert_same(loaded(tokens), weight[tokens] @ weight.T)
        assert_same(twin(tokens), model(tokens).detach())


def test_a_scripted_lstm_follows_its_weights_even_through_a_swap():
    lstm, x = nn.LSTM(4, 4).eval(), torch.randn(3, 1, 4)
    path = converted(torch.jit.script(Recurrent(lstm)))
    with torch.no_grad():
        first = lstm.weight_ih_l0.clone()
        lstm.weight_ih_l0.copy_(lstm.weight_hh_l0)
        lstm.weight_hh_l0.copy_(first)
        expected = lstm(x)[0]
    for loaded in each_moment(path, x):
        layer = loaded.lstm
        layer.weight_ih_l0, layer.weight_hh_l0 = layer.weight_hh_l0, layer.weight_ih_l0
        for _ in range(3):
            assert_same(loaded(x), expected)


class Recurrent(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.lstm = lstm

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


def test_a_transposed_tie_follows_too():
    first, second = nn.Linear(2, 3, bias=False), nn.Linear(3, 2, bias=False)
    second.weight = nn.Parameter(first.weight.t())
    weight = np.float32([[1, 2], [3, 4], [5, 6]])
    for loaded in each_moment(exported(nn.Sequential(first, second), X), X):
        loaded.get_submodule("0").weight = weight
        assert np.array_equal(loaded(X), weight.T @ weight @ X)
        with pytest.raises(modelrun.Error, match=r"shares its memory with '1.weight'"):
            loaded.get_submodule("0").weight = weight[:2]


class Counters(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Buffer(torch.full((2,), 5.0))
        self.second = 5
        self.seen = torch.jit.Attribute([0], list[int])
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x: Tensor, turns: int = 0, size: int = 2) -> tuple[Tensor, int, list[int]]:
        self.first += x
        for _ in range(turns):
            x = x.cos()
        if size < 0:
            raise ValueError("negative")
        x = x + torch.ones(size)
        self.second += 1 + int(x.sum() * 0)
        self.seen.append(self.second)
        return self.first * self.scale, self.second, self.seen

    @torch.jit.export
    def pure(self, x: Tensor) -> Tensor:
        return x * self.scale


@pytest.fixture(scope="module")
def counters():
    return converted(torch.jit.script(Counters()))


def state_after_a_call(loaded):
    first, second, seen = loaded(X.astype(loaded.dtype or "float32"))
    return first.tolist(), second, seen


@pytest.mark.parametrize(
    ("args", "limits"),
    [((X, 10**12), {"timeout": 0.05}), ((X, 0, 10**7), {"memory_limit": 2**20}), ((X, 0, 3), {})],
    ids=["timeout", "memory", "operator"],
)
def test_a_call_that_is_stopped_between_writes(counters, args, limits):
    for loaded in each_moment(counters, X):
        # A method's first call is slow, and must not be timed out before it has written anything.
        assert loaded.forward.optimized_graph
        with pytest.raises(modelrun.Error):
            loaded.run_method("forward", args, **limits)
        for attempt in (lambda m: m(X), pickle.dumps, lambda m: m.clone()(X)):
            with pytest.raises(modelrun.Error, match="reset_state"):
                attempt(loaded)
        assert loaded.pure(X).tolist() == [1, 1]
        loaded.reset_state()
        assert state_after_a_call(loaded) == ([6, 6], 6, [0, 6])


class Assigned(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.zeros(2), 0

    def forward(self, x: Tensor) -> tuple[Tensor, int]:
        self.second += 1
        self.first = self.first + x
        return self.first, self.second


def test_a_stopped_call_undoes_its_assignments():
    for loaded in both_ways(converted(torch.jit.script(Assigned()))):
        for calls in range(1, 4):
            with pytest.raises(modelrun.Error, match="size"):
                loaded(np.ones(3, np.float32))
            first, second = loaded(X)
            assert (first.tolist(), second) == ([calls, calls], calls)


def test_failures_that_leave_the_state_usable(counters):
    for loaded in both_ways(counters):
        with pytest.raises(modelrun.Error, match="size"):
            loaded(np.ones(3, np.float32))
        with pytest.raises(modelrun.Error, match="negative"):
            loaded(X, 0, -1)
        assert state_after_a_call(loaded) == ([7, 7], 6, [0, 6])


def test_reset_state_keeps_weights_and_dtype(counters):
    for loaded in each_moment(counters, X):
        loaded.first, loaded.second, loaded.scale = X * 100, 100, X * 2
        loaded.to("float64")
        twin = loaded.clone()
        for each in (loaded, loaded, twin):
            each.reset_state()
            assert each.first.dtype == np.float64
            assert state_after_a_call(each) == ([12, 12], 6, [0, 6])


def test_reset_state_undoes_training_after_eval(tmp_path):
    x = torch.randn(4, 3)
    torch.jit.script(Centred()).save(tmp_path / "model.pt")
    for loaded in both_ways(tmp_path / "model.pt"):
        loaded(x)
        assert np.allclose(loaded.eval()(x), x - x.mean(0))
        loaded.reset_state()
        assert np.allclose(loaded(x), x)


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(3))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self.mean.add_(x.mean(0))
        return x - self.mean


def test_a_pickle_is_the_same_module(counters):
    for loaded in each_moment(counters, X):
        loaded.scale = X * 2
        assert state_after_a_call(pickle.loads(pickle.dumps(loaded))) == state_after_a_call(loaded)


def test_a_pickle_of_an_untouched_module_is_its_path():
    path = packed("%y : Tensor = aten::matmul(%x, %weight)", weight=np.ones((2, 5000)))
    loaded = modelrun.load(path)
    loaded(X)
    pickled = pickle.dumps(loaded)
    assert len(pickled) < 1000 and (pickle.loads(pickled)(X) == 2).all()
    os.replace(packed("%y : Tensor = aten::matmul(%x, %weight)", weight=np.full((2, 5000), 2)), path)
    with pytest.raises(modelrun.Error, match="no longer holds"):
        pickle.loads(pickled)
    assert (pickle.loads(pickle.dumps(loaded))(X) == 2).all()


def mapped(value, columns=700_000):
    return packed("%y : Tensor = aten::matmul(%x, %weight)", weight=np.full((2, columns), value))


def test_a_view_of_a_weight_outlasts_the_file():
    for reach in (lambda m: m.weight, lambda m: dict(m.named_parameters() + m.named_buffers())["weight"]):
        path = mapped(1)
        view = reach(modelrun.load(path))
        shutil.copyfile(mapped(2, 10), path)
        assert view.sum() == 1_400_000


@pytest.mark.parametrize("columns", [700_000, 3_000_000])
@pytest.mark.parametrize("calls", range(4))
def test_a_touch_is_harmless_and_an_overwrite_is_never_a_wrong_answer(columns, calls):
    path = mapped(1, columns)
    modules = both_ways(path)
    for _ in range(calls):
        os.utime(path, (calls, calls))
        assert all((loaded(X) == 2).all() for loaded in modules)
    shutil.copyfile(mapped(2, columns), path)
    for loaded in modules:
        if calls >= 2 and columns < 1_000_000:
            assert (loaded(X) == 2).all()
        else:
            with pytest.raises(modelrun.Error, match="modified in place"):
                loaded(X)


class Knobs(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 4, 3, padding=1)
        self.gain, self.repeats, self.bypass, self.offsets = 0.5, 1, False, [0.0, 1.0]
        self.mix = nn.Buffer(torch.tensor(0.25))
        self.curve = nn.Buffer(torch.ones(64))
        self.level = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for _ in range(self.repeats):
            y = y if self.bypass else self.conv(y)
        return (y * self.gain * self.mix + x * (1 - self.mix)) * self.curve * self.level + self.offsets[1]


@pytest.mark.parametrize(
    ("name", "make", "optimisations"),
    [
        ("gain", float, 0),
        ("mix", lambda step: torch.tensor(step / 8), 0),
        ("repeats", int, 1),
        ("bypass", lambda step: step % 2 == 0, 1),
        ("offsets", lambda step: [0.0, float(step)], 1),
        ("curve", lambda step: torch.full((64,), step / 2), 1),
        ("level", lambda step: nn.Parameter(torch.full((1,), step / 2)), 2),
    ],
)
def test_changing_a_setting_between_calls_does_not_keep_optimising(name, make, optimisations):
    model, x = Knobs().eval(), torch.randn(1, 4, 64)
    loaded = modelrun.load(converted(torch.jit.script(model)))
    unchanged = loaded(x)
    twin = loaded.clone()
    before = modelrun.counters()["methods_specialized"]
    for step in range(6):
        setattr(model, name, make(step))
        setattr(loaded, name, make(step))
        assert_same(loaded(x), model(x).detach())
    assert modelrun.counters()["methods_specialized"] - before == optimisations
    assert np.array_equal(twin(x), unchanged)


def test_a_scripted_transposed_convolution_is_prepared_once():
    model, x = nn.Sequential(nn.ConvTranspose1d(4, 4, 4, 2)).eval(), torch.randn(1, 4, 5)
    loaded = modelrun.load(converted(torch.jit.script(model)))
    assert "modelrun::convolve" in loaded.forward.optimized_graph
    assert_same(loaded(x), model(x).detach())


def test_a_float_that_scales_a_weight_is_still_folded():
    loaded = modelrun.load(converted(torch.jit.script(Scaled())))
    assert "aten::mul" not in loaded.forward.optimized_graph
    loaded.scale = 3.0
    assert loaded(X).tolist() == [6] * 16


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.scale = nn.Parameter(torch.ones(16, 2)), 2.0

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight * (self.scale / 1))


def test_fields_of_a_result_are_attributes():
    result = modelrun.load(exported(module_of(lambda self, x: {"last_hidden_state": x + 1}), X))(X)
    assert result.last_hidden_state is result["last_hidden_state"]
    assert pickle.loads(pickle.dumps(result)).last_hidden_state.tolist() == [2, 2]
    assert tree_map(np.sum, result) == {"last_hidden_state": 4}
    with pytest.raises(AttributeError, match="its fields are: last_hidden_state"):
        result.logits  # noqa: B018


def test_a_bfloat16_result_takes_subscripts():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    logits = modelrun.load(exported(lambda self, x: x.bfloat16().transpose(0, 1), x))(x)
    x = x.transpose(1, 0, 2)
    for key in (np.s_[:, -1], np.s_[2, 1, 3], np.s_[..., None, ::-2], np.s_[[2, 0], :, [1, 1]], x > 20, np.s_[3:]):
        assert logits[key].dtype == "bfloat16" and np.array_equal(np.asarray(logits[key]), x[key])
    with pytest.raises(IndexError):
        logits[3]


def test_call_op_chooses_the_overload():
    x = np.float32([[0, 1], [2, 2]])
    assert modelrun.call_op("aten::softmax", x, -1)[1].tolist() == [0.5, 0.5]
    assert modelrun.call_op("aten::gt", x, 1).tolist() == modelrun.call_op("aten::gt", x, X).tolist()
    assert modelrun.call_op("aten::sum", x, dim=0).tolist() == [2, 3]
    assert modelrun.call_op("aten::max", x, 1)[1].tolist() == [1, 0]
    with pytest.raises(modelrun.Error, match=r"(?s)no overload of aten::gt takes \(Tensor, str\).*aten::gt\.Scalar"):
        modelrun.call_op("aten::gt", x, "one")
    with pytest.raises(modelrun.Error, match="more than one overload"):
        modelrun.call_op("aten::sum", x, 1)
