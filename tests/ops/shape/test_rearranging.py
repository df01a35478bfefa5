import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import check
from ops.rows import DTYPES, channels_last, distinct, numbers, refused, row, table
from ops.samples import sample

X = distinct(2, 3, 4)
MATRIX = distinct(3, 5)
VECTOR = distinct(3)
SCALAR = torch.tensor(2.5)
EMPTY = torch.zeros(2, 0, 4)
IMAGE = channels_last(2, 8, 4, 6)


@table(
    *[row(name, [X, X + 1], dim) for name in ["cat", "concat", "stack"] for dim in [0, 1, -1]],
    row("cat", [X, EMPTY, torch.zeros(0, dtype=torch.float64), X], 1),
    row("cat", [torch.zeros(0), torch.zeros(0)], 0),
    row("cat", [numbers(2, dtype=torch.int8), numbers(3, dtype=torch.uint8)]),
    row("cat", [IMAGE, IMAGE[:, :3]], 1),
    row("cat", [IMAGE, IMAGE.contiguous()], 1),
    row("stack", [SCALAR, SCALAR]),
    *[row(name, [x, x]) for name in ["hstack", "vstack", "dstack", "column_stack"] for x in [SCALAR, VECTOR, X]],
    row("block_diag", [MATRIX, SCALAR, VECTOR.double()]),
    row("cartesian_prod", [VECTOR, numbers(2)]),
    *[row("combinations", distinct(4), length, again) for length in [0, 1, 3, 5] for again in [False, True]],
    row("diff", X, 2, -1, X),
    row("diff", numbers(7, dtype=torch.bool)),
    refused("cat", []),
    refused("cat", [X, MATRIX]),
    refused("cat", [X, X[:1]], 1, match="Sizes of tensors must match"),
    refused("cat", [SCALAR]),
    refused("stack", [X, EMPTY]),
)
def test_joining(call):
    call()


@table(
    *[row("repeat", x, repeats) for x in [X, SCALAR, EMPTY] for repeats in [[2, 1, 3], [2, 1, 1, 0]]],
    row("tile", X, [2]),
    *[row("repeat_interleave.self_int", X, 2, dim) for dim in [None, 1, -1]],
    row("repeat_interleave.self_Tensor", X, torch.tensor([2, 0, 1]), 1),
    row("repeat_interleave.self_Tensor", X, torch.tensor(2)),
    row("repeat_interleave.Tensor", torch.tensor([2, 0, 3], dtype=torch.int32), output_size=5),
    *[row("roll", X, *how) for how in [([5],), ([-1, 9], [1, 2]), ([0], [0])]],
    row("roll", EMPTY, [1], [1]),
    *[row("flip", x, dims) for x in [X, IMAGE, EMPTY] for dims in [[], [0], [-1, 1]]],
    *[row("flip", numbers(3, 300, dtype=dtype), [1]) for dtype in DTYPES],
    *[row(name, X) for name in ["flipud", "fliplr"]],
    *[row("rot90", X, turns, [2, 0]) for turns in range(-1, 3)],
    *[
        row(name, x, 2)
        for name in ["pixel_shuffle", "pixel_unshuffle", "channel_shuffle"]
        for x in [IMAGE, IMAGE.contiguous(), distinct(4, 2, 2)]
    ],
    *[row(name, x, offset) for name in ["diag", "diagflat"] for x in [VECTOR, MATRIX] for offset in [-1, 2]],
    row("diag_embed", MATRIX, -1, 2, 0),
    row("trace", numbers(3, 4, dtype=torch.int32)),
    *[row(name, X, offset) for name in ["tril", "triu", "tril_", "triu_"] for offset in [-9, -1, 0, 2]],
    row("triu", torch.full((3, 3), torch.nan), 1),
    row("tril", numbers(3, 3, dtype=torch.bool)),
    *[row(name, 3, 4, offset) for name in ["tril_indices", "triu_indices"] for offset in [-5, 1]],
    refused("repeat", X, [2]),
    refused("repeat", X, [1, -1, 1]),
    refused("repeat", X, [2**62, 1, 4]),
    refused("repeat_interleave.self_Tensor", X, torch.tensor([1, -1]), 0),
    refused("repeat_interleave.Tensor", torch.tensor([2, 2]), output_size=3),
    refused("roll", X, [1, 2], [0]),
    refused("flip", X, [0, -3]),
    refused("pixel_shuffle", X, 2),
    refused("pixel_unshuffle", X, 0),
    refused("channel_shuffle", X, 2),
    refused("tril", VECTOR),
)
def test_rearranging(call):
    call()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_cat_of_slices_in_any_order_of_memory(data):
    sizes = data.draw(st.lists(st.sampled_from([1, 2, 3, 9, 20]), min_size=1, max_size=4))
    dim = data.draw(st.integers(0, len(sizes) - 1))
    whole = sample(*sizes, dtype=data.draw(st.sampled_from([torch.float32, torch.uint8, torch.float64])))
    if len(sizes) == 4 and data.draw(st.booleans()):
        whole = whole.contiguous(memory_format=torch.channels_last)
    kept = st.sampled_from([whole, whole.narrow(dim, 0, sizes[dim] // 2), whole.narrow(dim, 0, 1).expand(sizes)])
    check("aten::cat", data.draw(st.lists(kept, min_size=1, max_size=4)), dim)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_any_permutation_of_short_dimensions_is_copied(data):
    sizes = data.draw(st.lists(st.sampled_from([2, 3, 4, 8, 11]), min_size=2, max_size=5))
    source = sample(*sizes, dtype=data.draw(st.sampled_from([torch.float32, torch.float16, torch.float64])))
    check("aten::contiguous", source.permute(data.draw(st.permutations(range(len(sizes))))))
