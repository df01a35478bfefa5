import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from modelrun import Error
from ops.harness import call as run
from ops.harness import check
from ops.rows import DTYPES, REAL_DTYPES, distinct, numbers, open_on_a_gpu, positions, refused, row, table

X = distinct(3, 4, 5)
SCALAR = torch.tensor(2.5)
TABLE = distinct(6, 7)
MASK = X > 0
NO_INDEX = torch.zeros(0, dtype=torch.int64)
ZERO = torch.tensor(0)
REPEATS = torch.tensor([2, 0, 2])
SPOTS = positions(3, 2, 3, 4)
WITH_NAN = torch.tensor([1.0, torch.nan, -2.0])


@table(
    *[row("index_select", numbers(3, 4, dtype=dtype), dim, REPEATS) for dtype in DTYPES for dim in [0, 1]],
    *[row("index_select", X, -2, index) for index in [ZERO, NO_INDEX, REPEATS.int()]],
    *[
        row("index_select", numbers(3, 200, dtype=dtype), 1, index)
        for dtype in DTYPES
        for index in [torch.arange(199, 2, -1), torch.arange(1, 200, 3), torch.full([20], 7), torch.arange(40) % 39]
    ],
    refused("index_select", numbers(3, 200), 1, torch.arange(170, 201)),
    row("index_select", SCALAR, 0, ZERO),
    row("index_select", distinct(50, 1001), 0, positions(50, 77)),
    *[row("gather", X, dim, SPOTS) for dim in [0, 1, -1]],
    row("gather", SCALAR, 0, ZERO),
    row("gather", X, 0, NO_INDEX),
    row("gather", distinct(3, 700), 1, positions(700, 3, 20001)),
    row("take", X, SPOTS - 3),
    row("take_along_dim", X, SPOTS[:1, :1] - 1, 2),
    row("take_along_dim", X, SPOTS),
    row("masked_select", X, MASK[0]),
    *[row(name, x) for name in ["nonzero", "nonzero_numpy"] for x in [numbers(3, 4, 2), SCALAR, X[:0], WITH_NAN]],
    row("where", MASK),
    *[row("nonzero_static", MASK, size=size) for size in [3, 70]],
    row("embedding", TABLE, SPOTS),
    row("embedding", TABLE.half(), ZERO.int()),
    row("embedding_renorm_", TABLE, REPEATS, 1.5, 2.0),
    *[row("one_hot", SPOTS, classes) for classes in [-1, 5]],
    row("one_hot", ZERO),
    refused("index_select", X, 0, torch.tensor([3]), match="index 3 is out of bounds for dimension 0 with size 3"),
    refused("index_select", X, 0, torch.tensor([-1])),
    refused("index_select", X[:0], 0, ZERO),
    refused("gather", X, 0, positions(3, 2, 5, 4)),
    refused("gather", X, 0, SPOTS.float()),
    refused("take", X, torch.tensor([60])),
    refused("embedding", TABLE, torch.tensor([2**62])),
    refused("embedding", TABLE, torch.tensor([-1])),
    refused("one_hot", SPOTS, 2),
    refused("one_hot", SPOTS - 1),
)
def test_reading(call):
    call()


@table(
    *[open_on_a_gpu(row(name, X, dim, SPOTS, X * 2)) for name in ["scatter.src", "scatter_.src"] for dim in [0, 2]],
    *[row("scatter.src", X, dim, X.argsort(dim), X * 2) for dim in [0, 2]],
    *[row("scatter_add_", X, dim, SPOTS, X * 2) for dim in [0, 2]],
    row("scatter.value", X, 1, SPOTS, 7),
    row("scatter.src", SCALAR, 0, ZERO, SCALAR * 2),
    row("scatter.value_reduce", X, 1, SPOTS, 2, reduce="multiply"),
    row("scatter_add", numbers(40, 600), 0, positions(40, 90, 600), numbers(90, 600)),
    *[
        row(
            "scatter_reduce.two", numbers(3, 4, 5, dtype=dtype) - 4, 1, SPOTS, X.mul(3).to(dtype), how, include_self=own
        )
        for dtype in [torch.float32, torch.int64]
        for how in ["sum", "prod", "mean", "amax", "amin"]
        for own in [True, False]
    ],
    *[row("scatter_reduce.two", X[0, 0], 0, REPEATS * 0, WITH_NAN, how) for how in ["amax", "amin"]],
    *[row("index_add", numbers(3, 4, dtype=dtype), 0, REPEATS, numbers(3, 4, dtype=dtype)) for dtype in DTYPES],
    row("index_add_", X, 1, REPEATS, X[:, :3] + 1, alpha=-2),
    row("index_add", numbers(9, 500), 0, positions(9, 80), numbers(80, 500)),
    # Threads share out the places that so many rows go to.
    row("index_add", numbers(41, 20), 0, positions(41, 9000), numbers(9000, 20)),
    *[
        row("scatter_reduce.two", numbers(41, 20), 0, positions(41, 9000, 1).expand(-1, width), numbers(9000, 20), how)
        for how in ["mean", "amax"]
        for width in [20, 17]
    ],
    row("index_reduce", X, -1, REPEATS, X[..., :3] * 2, "mean"),
    row("index_copy_", X, 1, torch.tensor([3, 0]), numbers(3, 2, 5)),
    row("index_copy", X[0, 0], 0, ZERO, SCALAR),
    row("index_fill_.int_Scalar", X, 2, REPEATS - 1, 9),
    row("index_fill.int_Tensor", X, 0, ZERO, SCALAR),
    *[row("index_reduce", X, 0, REPEATS, X * 2, how, include_self=False) for how in ["prod", "mean", "amax"]],
    open_on_a_gpu(row("put_", X, REPEATS - 1, numbers(3), False)),
    row("put_", X, REPEATS - 1, numbers(3), True),
    row("masked_scatter_", X, MASK[0], numbers(70)),
    row("masked_scatter", X[0], MASK, numbers(70)),
    refused("scatter_.src", X, 0, SPOTS + 1, X),
    refused("scatter_.src", X, 0, SPOTS, X[:1]),
    refused("scatter_.src", X, 0, SPOTS, X.double()),
    refused("scatter_.value", X[:1].expand(3, 4, 5), 0, SPOTS, 1),
    refused("scatter_reduce.two", X, 0, SPOTS, X, "median"),
    refused("index_copy_", X, 0, ZERO, X),
    refused("index_add", X, 0, REPEATS + 1, X),
    refused("masked_scatter", X, MASK, numbers(2)),
)
def test_writing(call):
    call()


INDEX_LISTS = [
    [REPEATS],
    [None, REPEATS - 3],
    [REPEATS, None, REPEATS[:, None]],
    [None, SPOTS, ZERO],
    [MASK],
    [None, MASK[0]],
    [MASK[:, 0, 0], None, ZERO],
    [REPEATS.int(), REPEATS],
    [NO_INDEX],
]


@table(
    *[row("index.Tensor", X, indices, strides=False) for indices in INDEX_LISTS],
    *[row("index_put_", X, indices, SCALAR, adds) for indices in INDEX_LISTS for adds in [False, True]],
    row("index.Tensor_hacked_twin", X, [REPEATS, REPEATS]),
    row("index_put", X, [None, torch.tensor([3, 1])], numbers(2, 1)),
    row("index_put", numbers(41, 20), [positions(82, 9000) - 41], numbers(9000, 20), True),
    row("index.Tensor", TABLE, [None, torch.tensor([-1, 3, -7])], strides=False),
    row("index_put_", X, [MASK], numbers(int(MASK.sum()))),
    *[row("index_put", numbers(3, dtype=dtype), [REPEATS], numbers(3, dtype=dtype), True) for dtype in REAL_DTYPES],
    refused("index.Tensor", X, [REPEATS + 1]),
    refused("index.Tensor", X, [REPEATS - 4]),
    refused("index.Tensor", X, [ZERO] * 4),
    refused("index.Tensor", X, [MASK[0]], match="shape of the mask"),
    refused("index.Tensor", X, [REPEATS, REPEATS[:2]]),
    refused("index.Tensor", X, [SCALAR]),
    refused("index_put_", X, [REPEATS], numbers(2), match="shape mismatch"),
)
def test_advanced_indexing(call):
    call()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([None, (), (2,), (3, 1), (1, 1, 2)]), min_size=1, max_size=4).filter(any))
def test_any_mix_of_indices(shapes):
    x = numbers(3, 4, 3, 5)
    indices = [None if sizes is None else positions(6, *sizes, seed=seed) - 3 for seed, sizes in enumerate(shapes)]
    picked = check("aten::index.Tensor", x, indices, strides=False)
    check("aten::index_put_", x, indices, picked + 1, True)


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("padding", [None, -4])
@pytest.mark.parametrize("includes_end", [False, True])
def test_embedding_bag(mode, padding, includes_end):
    indices, offsets = torch.tensor([2, 2, 5, 0, 2, 1]), torch.tensor([0, 2, 2, 5, 6])
    arguments = (TABLE, indices, offsets, False, mode, False, None if mode else distinct(6), includes_end, padding)
    expected = torch.ops.aten.embedding_bag.padding_idx(*arguments)[0]
    torch.testing.assert_close(run("aten::embedding_bag.padding_idx", *arguments)[0], expected)


@pytest.mark.parametrize("offsets", [[1], [0, 4], [0, 2, 1], [0, -1]])
def test_embedding_bag_refuses_bad_offsets(offsets):
    with pytest.raises(Error, match="offsets"):
        run("aten::embedding_bag", TABLE, REPEATS, torch.tensor(offsets))


def test_a_bad_index_leaves_the_target_untouched():
    cache = torch.zeros(4, 2)
    with pytest.raises(Error, match="out of bounds"):
        run("aten::index_copy_", cache, 0, torch.tensor([0, 4]), torch.ones(2, 2))
    assert not cache.any()


def test_a_tensor_may_index_its_own_update():
    order = torch.tensor([1, 2, 0])
    run("aten::scatter_.src", order, 0, order, order * 1000)
    assert order.tolist() == [0, 1000, 2000]
