import pytest
import torch
from ops.harness import call as run
from ops.rows import DTYPES, channels_last, distinct, numbers, refused, row, table

X = distinct(2, 3, 4)
IMAGE = channels_last(2, 3, 4, 5)
CPU = torch.device("cpu")


@table(
    *[row("to.dtype", numbers(2, 3), dtype) for dtype in DTYPES],
    row("to.dtype", X, torch.float32, False, True),
    row("to.dtype", IMAGE, torch.float64),
    row("to.dtype", IMAGE, torch.float32, False, False, torch.contiguous_format),
    row("to.dtype", X.transpose(0, 1), torch.float32, False, False, torch.contiguous_format),
    row("to.device", X, CPU, torch.int32),
    row("to.other", X, torch.tensor([1])),
    row("to.dtype_layout", X, dtype=torch.float16, layout=torch.strided, device=CPU),
    row("_to_copy", X),
    row("_to_copy", distinct(2, 3, 4, 5), dtype=torch.float64, memory_format=torch.channels_last),
    *[row("type_as", X, other) for other in [X, torch.tensor(True)]],
    pytest.param(*row("cpu", X).values, id="cpu", marks=pytest.mark.cpu_only("from a GPU it is a copy")),
    *[row("contiguous", IMAGE, memory_format=form) for form in [torch.contiguous_format, torch.channels_last]],
    *[row("clone", x) for x in [IMAGE, IMAGE[:, :, ::2], X[0, :, :1].expand(3, 4)]],
    row("clone", IMAGE, memory_format=torch.contiguous_format),
    *[row(name, X, numbers(3, 1, dtype=torch.int64)) for name in ["copy_", "copy"]],
    *[row(name, X, 3) for name in ["fill_.Scalar", "fill.Scalar"]],
    row("fill_.Tensor", X, torch.tensor(7)),
    row("zero_", X),
    *[row("fill_diagonal_", distinct(*sizes), 9, True) for sizes in [(7, 2), (2, 5), (3, 3, 3)]],
    refused("clone", X, memory_format=torch.channels_last),
    refused("copy_", X, numbers(5)),
    refused("fill_.Scalar", numbers(2, dtype=torch.int8), 300),
    refused("fill_.Tensor", X, X),
)
def test_conversion(call):
    call()


@table(
    *[row(name, sizes) for name in ["zeros", "ones"] for sizes in [[], [2, 0], [2, 3]]],
    *[row("full", [2], value) for value in [True, 2**53 + 1, 1.5, 1 + 2j]],
    *[row("full", [2], 3, dtype=dtype) for dtype in DTYPES],
    row("scalar_tensor", 3),
    *[row(name, IMAGE) for name in ["zeros_like", "ones_like"]],
    row("full_like", IMAGE, 2.7, dtype=torch.int32, memory_format=torch.contiguous_format),
    *[row(name, X.double(), [3]) for name in ["new_zeros", "new_ones"]],
    row("new_full", X.long(), [3], 2.5),
    row("empty.memory_format", [2, 3, 4, 5], memory_format=torch.channels_last, values=False),
    row("empty_like", IMAGE, values=False),
    row("empty_strided", [2, 3], [1, 4], values=False),
    row("empty_permuted", [2, 3, 4], [1, 2, 0], values=False),
    row("new_empty_strided", X, [2, 3], [1, 2], values=False),
    row("eye", 3, dtype=torch.bool),
    row("eye.m", 2, 4),
    refused("zeros", [-1]),
    refused("zeros", [2**62, 4]),
    refused("full", [1], 256, dtype=torch.uint8),
    refused("eye", -1),
    refused("empty_permuted", [2, 3], [0, 0]),
)
def test_constants(call):
    call()


@table(
    *[row("arange", end) for end in [0, 5, 2.5]],
    row("arange.start", 2**53, 2**53 + 3),
    *[row("arange.start_step", *bounds) for bounds in [(9, -2, -3), (0, 1, 0.1), (-1.5, 3, 2)]],
    *[row("arange.start_step", 1, 8, 2, dtype=dtype) for dtype in [torch.uint8, torch.bfloat16, torch.float64]],
    row("arange.start_step", 0.5, 4.5, 1.5, dtype=torch.int32),
    row("arange", 3.1, dtype=torch.int64),
    row("range.step", 1, 4, 0.5),
    *[row("linspace", -1.5, 7, steps) for steps in [0, 1, 2, 37]],
    *[row("linspace", -3.7, 9, 6, dtype=dtype) for dtype in [torch.int64, torch.float64, torch.complex64]],
    row("linspace.Tensor_Tensor", torch.tensor(0), torch.tensor(1.0), 5),
    row("logspace", -2, 3, 11, 2.0),
    row("logspace", 0, 3, 4, dtype=torch.int64),
    *[
        row(f"{name}_window.periodic", length, periodic)
        for name in ["hann", "hamming", "blackman", "bartlett", "kaiser"]
        for length, periodic in [(0, True), (1, True), (8, True), (9, False)]
    ],
    row("hann_window", 400),
    row("hamming_window.periodic_alpha_beta", 7, True, 0.6, 0.3),
    row("kaiser_window.beta", 7, False, 5.0, dtype=torch.float64),
    refused("arange.start_step", 0, 1, 0),
    refused("arange.start", 3, 1),
    refused("arange", float("inf")),
    refused("arange", 1e30),
    refused("linspace", 0, 1, -1),
    refused("hann_window", -1),
)
def test_ranges(call):
    call()


def test_empty_shows_nothing_of_earlier_calls():
    for _ in range(4):
        run("aten::full", [1000], 7.0)
        assert not run("aten::empty.memory_format", [1000]).any()
        run("aten::full", [999], 7.0)
        assert not run("aten::empty_strided", [500], [2]).as_strided([999], [1]).any()
