"""Signatures, nesting, and the conditions on which a model was exported."""

import collections
import dataclasses

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_like_eager, assert_same, both_ways, converted, exported, module_of
from torch.export import Dim

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Report:
    total: torch.Tensor
    note: str


def ones(*sizes):
    return np.ones(sizes, np.float32)


def test_keywords_bind_by_name_and_positions_are_eagers():
    path = exported(lambda self, a, b: a - b, kwargs={"b": torch.tensor(1), "a": torch.tensor(1)})
    for loaded in both_ways(path):
        assert loaded(b=np.array(2), a=np.array(7)) == 5
        assert loaded(np.array(7), np.array(2)) == 5


def test_keywords_of_an_unknown_signature_cannot_be_passed_by_position():
    program = torch.export.export(module_of(lambda self, a, b: a - b), (), {"b": torch.tensor(1), "a": torch.tensor(1)})
    loaded = modelrun.load(converted(program))
    assert loaded(a=np.array(7), b=np.array(2)) == 5
    with pytest.raises(modelrun.Error):
        loaded(np.array(7), np.array(2))


def test_one_tensor_given_twice_is_still_two_arguments():
    x = torch.ones(2)
    assert modelrun.load(exported(lambda self, a, λ: a - λ, x, x))(ones(2), λ=3 * ones(2)).tolist() == [-2, -2]


def test_a_program_that_took_one_tensor_for_two_arguments_wants_them_equal():
    x = torch.ones(2)
    with pytest.warns(UserWarning, match="same tensor for a and b"):
        loaded = modelrun.load(converted(torch.export.export(module_of(lambda self, a, b: a + b), (x, x))))
    assert loaded(ones(2), ones(2)).tolist() == [2, 2]
    with pytest.raises(modelrun.Error, match="must be equal"):
        loaded(ones(2), 2 * ones(2))


def test_containers_keep_their_nesting():
    def forward(self, batch, pair, *rest):
        total = batch["x"][0] + batch["x"][1] * batch["scale"] + pair.second + rest[0]
        return {
            "list": [total, None, 3],
            "pair": Pair(total * 2, 1.5),
            "sorted": total.sort(),
            "report": Report(total, 'a\n"b'),
        }

    x = torch.tensor([2.0, 1.0])
    loaded = modelrun.load(exported(forward, {"x": [x, x], "scale": 2}, Pair(x, x), x))
    result = loaded({"scale": 2, "x": (x, x)}, Pair(x, x), x)
    assert list(result) == ["list", "pair", "sorted", "report"]
    assert result["list"][0].tolist() == [10, 5] and result["list"][1:] == [None, 3]
    assert result["pair"]._fields == Pair._fields and result["pair"].second == 1.5
    assert result["sorted"].indices.tolist() == [1, 0]
    assert result["report"]["note"] == 'a\n"b'
    for bad in ({"x": [x, x, x], "scale": 2}, {"x": [x, x], "scale": 3}, {"x": [x, x]}, {"x": [x, 1], "scale": 2}):
        with pytest.raises(modelrun.Error, match="batch"):
            loaded(bad, Pair(x, x), x)


def test_other_arguments_are_held_to_their_traced_values():
    def forward(self, x, negate=False, scale=2.0, mask=None):
        return -x * scale if negate else x * scale

    loaded = modelrun.load(exported(forward, torch.ones(1), True, 2.0, None))
    assert loaded(ones(1), True) == -2
    with pytest.raises(modelrun.Error, match="missing value for argument 'negate'"):
        loaded(ones(1))
    for keywords in ({"negate": False}, {"negate": True, "scale": 3.0}, {"negate": True, "mask": ones(1)}):
        with pytest.raises(modelrun.Error, match=list(keywords)[-1]):
            loaded(ones(1), **keywords)


@pytest.mark.parametrize("size", [Dim.AUTO, 4 * Dim("rows", min=2)], ids=["guard", "declared"])
def test_divisibility_is_checked(size):
    for loaded in both_ways(exported(lambda self, values: values.reshape(4, -1), torch.ones(12), dynamic=[{0: size}])):
        assert loaded(ones(8)).shape == (4, 2)
        with pytest.raises(modelrun.Error, match="values"):
            loaded(ones(9))
        assert loaded(ones(8)).shape == (4, 2)


def test_a_branch_on_sizes_holds_after_saving(tmp_path):
    def forward(self, x, rest):
        return x + 1 if x.shape[0] > rest["y"].numel() else x

    shapes = [{0: Dim.AUTO}, {"y": {0: Dim.AUTO, 1: Dim.AUTO}}]
    program = torch.export.export(module_of(forward), (torch.ones(20), {"y": torch.ones(3, 4)}), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = modelrun.load(converted(tmp_path / "model.pt2"))
    assert loaded(ones(7), {"y": ones(2, 3)}).tolist() == [2] * 7
    with pytest.raises(modelrun.Error, match=r"x.shape\[0\] is 6 .*rest\['y'\].shape\[0\] is 2"):
        loaded(ones(6), {"y": ones(2, 3)})


def test_declared_sizes_are_checked_and_include_one():
    batch = Dim("batch", max=8)
    path = exported(
        lambda self, x, y: x.sum() + y.sum(), torch.ones(2, 3), torch.ones(3), dynamic=[{0: batch}, {0: batch + 1}]
    )
    loaded = modelrun.load(path)
    assert loaded(ones(1, 3), ones(2)) == 5
    for x, y in ((ones(9, 3), ones(10)), (ones(4, 3), ones(4)), (ones(2, 4), ones(3)), (ones(2), ones(3))):
        with pytest.raises(modelrun.Error, match=r"'[xy]'"):
            loaded(x, y)


def test_an_example_of_size_one_can_be_dynamic():
    assert_like_eager(torch.nn.Linear(3, 2), (torch.randn(1, 3),), (torch.randn(5, 3),), dynamic=[{0: Dim("batch")}])


def test_a_size_that_the_model_treats_apart_is_refused():
    def forward(self, x):
        return x * 5 if x.shape[0] == 1 else x + 1

    with pytest.warns(UserWarning, match="when batch is 1"):
        loaded = modelrun.load(exported(forward, torch.ones(3), dynamic=[{0: Dim("batch")}]))
    assert loaded(ones(2)).tolist() == [2, 2]
    with pytest.raises(modelrun.Error, match="'x'"):
        loaded(ones(1))


def test_arithmetic_on_sizes_and_dynamic_ints():
    def forward(self, x, count):
        n = x.shape[0]
        sizes = (n // 3, -n % 4, n**2, torch.sym_max(n, 6), torch.sym_int(n * 0.7), n / 2, round(n / 2), n > 6)
        return x * n**-0.5 + count, torch.arange(count + n), sizes

    assert_like_eager(forward, (torch.ones(5), 3), (torch.ones(9), 8), dynamic=[{0: Dim.DYNAMIC}, Dim.DYNAMIC])


def test_sizes_that_depend_on_data():
    def forward(self, x, limit):
        count = limit.item()
        torch._check(count >= 1)
        kept = x[x > 0]
        return kept * kept.shape[0], torch.zeros(count), x.sum().item()

    x = torch.tensor([1.0, -1.0, 2.0])
    loaded = modelrun.load(assert_like_eager(forward, (x, torch.tensor(2)), (-x.abs(), torch.tensor(4))))
    with pytest.raises(modelrun.Error, match="assertion failed"):
        loaded(x, torch.tensor(0))


def test_writes_to_an_argument_reach_the_caller():
    module = module_of(lambda self, x: x.mul_(2).sum())
    program = torch.export.export(module, (torch.ones(2),))
    for path in (converted(program), converted(program.run_decompositions({}))):
        x = ones(2)
        assert_same(modelrun.load(path)(x), torch.tensor(4.0))
        assert x.tolist() == [2, 2]
