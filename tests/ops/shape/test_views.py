import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import call as run
from ops.harness import check
from ops.rows import channels_last, distinct, numbers, refused, row, table

X = distinct(2, 3, 4)
MATRIX = distinct(3, 5)
SCALAR = torch.tensor(2.5)
EMPTY = torch.zeros(2, 0, 3)
PADDED = distinct(1, 3, 1, 2)
COMPLEX = torch.view_as_complex(distinct(3, 4, 2))
HUGE = 2**63 - 1


@table(
    *[row(name, x) for name in ["size", "sym_size", "stride", "numel", "sym_numel", "dim"] for x in [X, SCALAR, EMPTY]],
    *[row(name, X, -1) for name in ["size.int", "sym_size.int", "stride.int", "sym_stride.int"]],
    *[
        row(name, x)
        for name in ["is_contiguous", "is_floating_point", "is_complex", "is_signed", "element_size", "storage_offset"]
        for x in [X[1].T, COMPLEX, torch.tensor([True])]
    ],
    row("is_contiguous.memory_format", channels_last(2, 3, 4, 5), torch.channels_last),
    row("is_contiguous.memory_format", X, torch.channels_last),
    row("is_same_size", X, MATRIX),
    row("is_nonzero", SCALAR),
    row("_shape_as_tensor", X),
    row("_local_scalar_dense", torch.tensor(2**60 + 1)),
    row("_assert_scalar", True, "never"),
    row("_assert_tensor_metadata", X, [2, 3, 4], None, torch.float32),
    row("sym_constrain_range", 3, min=3, max=4),
    refused("size.int", SCALAR, 0),
    refused("is_nonzero", X, match="ambiguous"),
    refused("_assert_scalar", False, "u0 {must} be even", match="u0 {must} be even"),
    refused("_assert_async.msg", torch.tensor(0), "zero here", match="zero here"),
    refused("_assert_tensor_metadata", X, None, None, torch.int64, match="dtype mismatch"),
    refused("sym_constrain_range", 5, min=0, max=4),
    refused("sym_constrain_range_for_size", -1),
)
def test_queries(call):
    call()


@table(
    *[row(name, X, [4, -1]) for name in ["view", "view_copy", "reshape", "_unsafe_view"]],
    row("view", EMPTY, [0, 6]),
    row("view", SCALAR, [1, 1]),
    row("reshape", X.transpose(0, 2), [-1]),
    row("view_as", X, torch.zeros(6, 4)),
    row("reshape_as", X, torch.zeros(6, 4)),
    row("ravel", X),
    *[row("flatten.using_ints", x, *dims) for x in [X, EMPTY] for dims in [(), (1,), (0, 1), (1, 1)]],
    row("flatten.using_ints", SCALAR),
    row("unflatten.int", X, -1, [2, -1]),
    row("unflatten.int", EMPTY, 2, [-1, 3]),
    *[row("view.dtype", numbers(2, 4), dtype) for dtype in [torch.int32, torch.uint8, torch.int64]],
    row("view_as_complex", distinct(3, 2)),
    *[row(name, COMPLEX) for name in ["view_as_real", "view_as_real_copy", "real", "imag"]],
    row("real", X),
    row("resize_", X, [5, 2]),
    row("resize_as_", X, MATRIX),
    refused("view", X, [5, 5]),
    refused("view", X, [-1, -1]),
    refused("view", EMPTY, [0, -1]),
    refused("flatten.using_ints", X, 2, 1),
    refused("unflatten.int", X, 1, [2, 2]),
    refused("view.dtype", MATRIX, torch.float64),
    refused("view_as_complex", X),
    refused("imag", X),
)
def test_reshaping(call):
    call()


@table(
    *[row(name, X) for name in ["alias", "alias_copy", "detach", "lift_fresh", "lift_fresh_copy", "mT", "mH"]],
    *[row(name, MATRIX) for name in ["t", "t_", "t_copy", "numpy_T", "matrix_H", "adjoint"]],
    *[row(name, X, [2, 0, -2]) for name in ["permute", "permute_copy"]],
    *[row(name, X, 0, -1) for name in ["transpose.int", "transpose_", "swapaxes", "swapdims", "movedim.int"]],
    row("transpose.int", SCALAR, 0, -1),
    row("movedim.intlist", PADDED, [3, 0], [1, -1]),
    *[row(name, PADDED) for name in ["squeeze", "squeeze_", "squeeze_copy"]],
    *[row(name, PADDED, dim) for name in ["squeeze.dim", "squeeze_.dim", "unsqueeze", "unsqueeze_"] for dim in [-2, 1]],
    row("squeeze.dims", PADDED, [0, 1]),
    row("squeeze.dim", SCALAR, 0),
    *[row(name, PADDED, [2, 4, -1, 5, 2]) for name in ["expand", "expand_copy", "broadcast_to"]],
    row("expand_as", SCALAR, X),
    row("broadcast_tensors", [X, SCALAR, distinct(3, 1)]),
    row("meshgrid", [distinct(2), SCALAR, distinct(3)]),
    row("meshgrid.indexing", [distinct(2), distinct(4), distinct(3)], indexing="xy"),
    *[row(f"atleast_{rank}d.Sequence", [SCALAR, distinct(2), MATRIX, X]) for rank in [1, 2, 3]],
    row("select.int", X, 1, -1),
    row("slice.Tensor", X, 2, -HUGE, HUGE, 3),
    row("narrow", X, 2, -3, 2),
    row("narrow.Tensor", X, 2, torch.tensor(1), 0),
    *[row("diagonal", X, offset, 2, 1) for offset in [-9, -1, 0, 2, 9]],
    row("unfold", distinct(2, 9), 1, 3, 2),
    row("unfold", SCALAR, 0, 1, 1),
    row("as_strided", X, [3, 3], [2, 1], 4, noncontiguous=False),
    row("select_scatter", X, numbers(2, 4), 1, 2),
    row("slice_scatter", X, numbers(2, 3, 2), 2, 1, None, 2),
    row("diagonal_scatter", MATRIX, numbers(3), 1),
    row("as_strided_scatter", X[1], numbers(2, 2), [2, 2], [3, 1], 13, noncontiguous=False),
    refused("permute", X, [0, 0, 1]),
    refused("t", X),
    refused("movedim.intlist", X, [0, 0], [1, 2]),
    refused("expand", X, [2, 5, 4]),
    refused("select.int", X, 1, 3),
    refused("slice.Tensor", X, 0, 0, 1, 0),
    refused("narrow", X, 2, 3, 2),
    refused("narrow", X, 2, 1, HUGE),
    refused("unfold", X, 2, 5, 1),
    refused("as_strided", X, [5, 5], [5, 1], match="out of bounds"),
    refused("as_strided", X, [2], [-1]),
    refused("as_strided", X, [3], [2**62]),
    refused("slice_scatter", X, numbers(2, 3, 1), 2, 0, 2),
)
def test_views(call):
    call()


@table(
    *[row(name, X, 3, -1) for name in ["split.Tensor", "split_copy.Tensor", "chunk", "tensor_split.sections"]],
    *[row(name, X, [1, 0, 3], 2) for name in ["split.sizes", "split_with_sizes", "split", "tensor_split.indices"]],
    *[row(name, EMPTY, 3, 1) for name in ["split.Tensor", "chunk", "tensor_split.sections"]],
    row("tensor_split.tensor_indices_or_sections", X, torch.tensor([1, -1, 9]), 2),
    row("unbind.int", X, 1),
    row("unbind_copy.int", X),
    *[row(f"{axis}split.array", X, [1]) for axis in "hvd"],
    row("hsplit.int", distinct(6), 3),
    refused("split.Tensor", X, 0),
    refused("split_with_sizes", X, [1, 2]),
    refused("split_with_sizes", X, [3, -1]),
    refused("chunk", X, 0),
    refused("vsplit.int", X, 0),
)
def test_splitting(call):
    call()


BOUNDS = st.none() | st.integers(-7, 7)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(-2, 1), BOUNDS, BOUNDS, st.integers(1, 6))
def test_any_slice(dim, start, end, step):
    check("aten::slice.Tensor", MATRIX, dim, start, end, step)


def test_a_view_that_the_strides_forbid_still_reads_right():
    image = channels_last(1, 2, 2, 3)
    assert torch.equal(run("aten::view", image, [-1]), image.reshape(-1))
