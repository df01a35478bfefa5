import torch
from ops.rows import DTYPES, channels_last, distinct, numbers, refused, row, table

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
