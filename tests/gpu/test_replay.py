"""Which calls become CUDA graphs, and that nobody can tell."""

from concurrent.futures import ThreadPoolExecutor

import modelrun
import numpy as np
import pytest
import torch
from gpu.moving import assert_close, on_gpu, to_gpu, to_host
from torch import nn

pytestmark = pytest.mark.gpu


def scale(x, by: float):
    return {"scaled": (x * by).relu(), "size": torch.full([1], x.numel())}


def test_a_repeated_call_is_replayed_and_never_overwrites_a_result(tmp_path, growth):
    loaded = on_gpu(scale, tmp_path)
    inputs = [torch.randn(4, 5) for _ in range(6)]
    moved = to_gpu(inputs)
    growth()
    results = [loaded(x, 2.0) for x in moved]
    grown = growth()
    assert (grown["graphs_captured"], grown["graphs_replayed"], grown["host_transfers"]) == (1, 5, 0)
    assert_close(results, [scale(x, 2.0) for x in inputs])
    assert_close(moved, inputs)


def test_a_steady_call_allocates_and_plans_nothing(tmp_path, growth):
    loaded, x = on_gpu(nn.Linear(8, 8), tmp_path), to_gpu(torch.ones(2, 8))
    for _ in range(4):
        growth()
        loaded(x)
    grown = growth()
    assert (grown["system_allocations"], grown["kernels_created"], grown["bytes_in_use"]) == (0, 0, 0)


def test_numbers_sizes_strides_and_dtypes_each_have_their_own_graph(tmp_path, growth):
    loaded, square = on_gpu(scale, tmp_path), torch.randn(4, 4)
    calls = [(square, 2.0), (square, -3.0), (square.t(), 2.0), (square[:2], 2.0), (square.double(), 2.0)]
    for _ in range(3):
        for x, by in calls:
            assert_close(loaded(to_gpu(x), by), scale(x, by))
    assert growth()["graphs_captured"] == len(calls)


def test_arguments_with_gaps_or_repeats_are_replayed(tmp_path, growth):
    loaded = on_gpu(scale, tmp_path)
    for _ in range(3):
        x = torch.randn(3, 4)
        column = modelrun.call_op("aten::select.int", to_gpu(x), 1, 1)
        assert_close(loaded(modelrun.call_op("aten::expand", column, [2, 3]), 2.0), scale(x[:, 1].expand(2, 3), 2.0))
    assert growth()["graphs_replayed"] == 2


def test_the_graphs_are_bounded(tmp_path, growth):
    loaded = on_gpu(scale, tmp_path)

    def visit(sizes):
        for size in sizes:
            for _ in range(2):
                assert to_host(loaded(to_gpu(torch.ones(size)), 1.0)["size"]) == size
        return growth()

    first = visit(range(10_001, 10_017))
    later = visit(range(10_017, 10_060))
    assert later["graphs_captured"] == 43
    assert later["bytes_in_use"] < first["bytes_in_use"] / 8
    assert visit([10_001])["graphs_captured"] == 0


def reads_a_value(x):
    return x + 1 if bool(x.sum() > 0) else x - 1


def has_a_size_from_values(x):
    return x[x > 0]


def goes_through_the_cpu(x):
    return x.cummax(0)[0]


def writes_its_argument(x):
    return x.add_(1) * 2


def prints(x):
    print("called")
    return x + 1


@pytest.mark.parametrize(
    "function", [reads_a_value, has_a_size_from_values, goes_through_the_cpu, writes_its_argument, prints]
)
def test_a_call_that_involves_the_host_is_never_replayed(function, tmp_path, growth, capsys):
    loaded = on_gpu(function, tmp_path)
    for sign in (1, 1, -1, 1, -1):
        x = sign * torch.rand(4)
        moved = to_gpu(x)
        assert_close([loaded(moved), moved], [function(x), x])
    assert growth()["graphs_replayed"] == 0
    assert capsys.readouterr().out.count("called") == (10 if function is prints else 0)


def test_random_numbers_differ_from_call_to_call(tmp_path):
    def noisy(x):
        return x + torch.rand(1)

    loaded, x = on_gpu(noisy, tmp_path), to_gpu(torch.zeros(1))
    assert len({to_host(loaded(x)).item() for _ in range(5)}) == 5


def test_a_view_of_an_argument_is_of_this_calls_argument(tmp_path):
    def row(x):
        return x[1]

    loaded = on_gpu(row, tmp_path)
    for _ in range(4):
        x = torch.randn(2, 3)
        assert_close(loaded(to_gpu(x)), x[1])


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(4.0))
        self.register_buffer("total", torch.full([1], 5.0))
        self.register_buffer("square", torch.arange(4.0).view(2, 2))
        self.step = 1

    def forward(self, index):
        return self.total.add_(self.table[index] * self.step)

    @torch.jit.export
    def count(self, x):
        self.step += 1
        return x * self.step

    @torch.jit.export
    def replace(self, x):
        self.total = x + 0

    @torch.jit.export
    def flip(self, x):
        return self.square.t_() + x


def test_state_on_the_gpu_advances_once_in_each_replay_and_each_clone(tmp_path, growth):
    loaded, one = on_gpu(History(), tmp_path), to_gpu(torch.tensor([1]))
    totals = [loaded(one) for _ in range(4)]
    clone = loaded.clone()
    totals += [module(one) for module in (clone, clone, clone, loaded)]
    assert [to_host(total).item() for total in totals] == [6, 7, 8, 9, 10, 11, 12, 10]
    assert growth()["graphs_replayed"] == 6


def test_a_replay_sees_what_other_methods_and_the_user_did_to_the_state(tmp_path, growth):
    module, one, x = History(), torch.tensor([1]), torch.tensor([100.0])
    loaded = on_gpu(module, tmp_path)
    for method in ("count", "replace", "flip"):
        for _ in range(5):
            assert_close(getattr(loaded, method)(to_gpu(x)), getattr(module, method)(x))
        for _ in range(3):
            assert_close(loaded(to_gpu(one)), module(one))
        assert growth()["graphs_replayed"] >= 2
    loaded.table = np.full(4, 7, np.float32)
    module.table = torch.full([4], 7.0)
    assert_close(loaded(to_gpu(one)), module(one))


@pytest.mark.parametrize("calls_before", [0, 1, 3])
def test_a_bad_index_is_an_error_that_leaves_the_state_alone(tmp_path, calls_before):
    loaded, one = on_gpu(History(), tmp_path), to_gpu(torch.tensor([1]))
    for _ in range(calls_before):
        loaded(one)
    with pytest.raises(modelrun.Error, match="index 9 is out of bounds for dimension 0 with size 4"):
        loaded(to_gpu(torch.tensor([9])))
    assert to_host(loaded.total) == 5 + calls_before
    # The host had gone on to the write, and cannot tell whether the device made it.
    with pytest.raises(modelrun.Error, match="reset_state"):
        loaded(one)
    loaded.reset_state()
    assert to_host(loaded(one)) == 6


def test_a_bad_index_names_its_operator_even_in_a_replay(tmp_path):
    loaded = on_gpu(nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 2)), tmp_path)
    for _ in range(3):
        loaded(to_gpu(torch.tensor([1, 2])))
    with pytest.raises(modelrun.Error, match=r"index 4 is out of bounds(.|\n)*in operator aten::embedding"):
        loaded(to_gpu(torch.tensor([1, 4])))


def test_nothing_is_replayed_without_optimisation_or_for_an_observer(tmp_path, growth):
    x, seen = to_gpu(torch.ones(2)), []
    plain, observed = on_gpu(scale, tmp_path, optimize=False), on_gpu(scale, tmp_path)
    for _ in range(3):
        plain(x, 2.0)
        observed.run_method("forward", [x, 2.0], observer=lambda name, *_: seen.append(name))
    assert growth()["graphs_replayed"] == 0
    assert seen.count("aten::full") == 3


def test_threads_share_a_module(tmp_path):
    module = nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 3))
    loaded, inputs = on_gpu(module, tmp_path), [torch.randn(1 + turn % 3, 4, 4, 4) for turn in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: to_host(loaded(to_gpu(x))), inputs))
    assert_close(results, [module(x).detach() for x in inputs])
