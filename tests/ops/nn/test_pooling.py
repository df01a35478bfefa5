from math import inf, nan

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import call, check, check_error
from ops.images import both_layouts, channels_last, noise


@st.composite
def sliding_windows(draw):
    """An input, and a kernel, stride, padding and dilation that fit it."""
    rank = draw(st.integers(1, 3))
    kernel = [draw(st.integers(1, 4)) for _ in range(rank)]
    stride = [draw(st.integers(1, 4)) for _ in range(rank)]
    padding = [draw(st.integers(0, size // 2)) for size in kernel]
    dilation = [draw(st.integers(1, 2)) for _ in range(rank)]
    sizes = [(size - 1) * gap + draw(st.integers(1, 5)) for size, gap in zip(kernel, dilation, strict=True)]
    sizes[-1] += draw(st.sampled_from([0, 70]))
    channels = draw(st.sampled_from([1, 3, 8, 21, 70]))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    return noise(2, channels, *sizes, dtype=dtype), kernel, stride, padding, dilation


@settings(derandomize=True, max_examples=80, deadline=None)
@given(sliding_windows(), st.booleans(), st.booleans())
def test_sliding_windows(windows, ceil_mode, count_include_pad):
    images, kernel, stride, padding, dilation = windows
    rank = len(kernel)
    for x in both_layouts(images):
        check(f"aten::max_pool{rank}d", x, kernel, stride, padding, dilation, ceil_mode)
        check(f"aten::max_pool{rank}d_with_indices", x.round(), kernel, stride, padding, dilation, ceil_mode)
        # In three dimensions PyTorch gives up the channels-last layout, which modelrun keeps.
        check(f"aten::avg_pool{rank}d", x, kernel, stride, padding, ceil_mode, count_include_pad, strides=rank < 3)


@pytest.mark.parametrize("channels", [1, 20])
def test_maximum_keeps_nan_and_minus_infinity(channels):
    x = channels_last(torch.tensor([1, nan, -inf, -inf, nan, 2]).expand(1, channels, 1, 6))
    expected = torch.tensor([nan, -inf, nan]).expand(1, channels, 1, 3)
    torch.testing.assert_close(call("aten::max_pool2d", x, [1, 2]), expected, equal_nan=True)
    check("aten::max_pool2d_with_indices", x, [1, 2])
    check("aten::max_pool2d", x.transpose(2, 3), [2, 1], strides=False)
    check("aten::avg_pool2d", x, [1, 2])


def test_ceil_mode_windows_and_divisors():
    assert call("aten::max_pool1d", torch.tensor([[1.0, 2, 3]]), [2], [2], [1], [1], True).tolist() == [[1, 3]]
    assert call("aten::avg_pool1d", torch.tensor([[2.0, 4, 6]]), [2], [2], [0], True).tolist() == [[3, 6]]


def test_window_of_nothing_but_padding():
    check("aten::max_pool2d", noise(1, 2, 1, 1), [2, 2], [1, 1], [1, 1], [2, 2])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int8, torch.int32, torch.int64])
def test_other_dtypes(dtype):
    for x in both_layouts(noise(2, 5, 7, 9, dtype=dtype)):
        check("aten::max_pool2d", x, [3, 3], [2, 2], [1, 1])
        check("aten::max_pool2d_with_indices", x, [2, 2])
        if dtype.is_floating_point or dtype == torch.int64:
            check("aten::avg_pool2d", x.contiguous(), [3, 3], [2, 2], [1, 1], True, False)


def test_large_integers_stay_exact():
    x = torch.tensor([[[2**53 + 1, 2**53 + 5]]])
    assert call("aten::max_pool2d", x, [1, 2]).item() == 2**53 + 5
    assert call("aten::avg_pool2d", x, [1, 2]).item() == 2**53 + 3


def test_divisor_override_and_unbatched_and_empty():
    check("aten::avg_pool2d", noise(3, 7, 8), [3], [], [1], True, True, 5)
    check("aten::avg_pool3d", noise(3, 4, 7, 8), [2], [], [0], False, True, -3)
    check("aten::max_pool2d", noise(0, 3, 4, 4), [2, 2])
    check("aten::adaptive_avg_pool2d", noise(0, 3, 4, 4), [2, 2])
    check("aten::adaptive_avg_pool2d", noise(2, 3, 4, 4), [0, 2])


@pytest.mark.parametrize(
    ("sizes", "output"),
    [
        ([37], [5]),
        ([4], [1]),
        ([7, 7], [1, 1]),
        ([56, 56], [1, 1]),
        ([10, 90], [3, 19]),
        ([3, 4], [7, 9]),
        ([5, 6, 7], [2, 6, 3]),
    ],
)
def test_adaptive(sizes, output):
    for x in both_layouts(noise(2, 19, *sizes)):
        check(f"aten::adaptive_avg_pool{len(sizes)}d", x, output, strides=len(sizes) < 3)
        check(f"aten::adaptive_max_pool{len(sizes)}d", x, output, strides=len(sizes) < 3)


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_and_unpooling(rank):
    x = noise(2, 3, *[9, 12, 15][:rank])
    check(f"aten::fractional_max_pool{rank}d", x, [2, 3, 2][:rank], [4, 7, 1][:rank], noise(2, 3, rank).sigmoid())
    for each in both_layouts(x):
        values, indices = call(f"aten::max_pool{rank}d_with_indices", each, [2])
        extra = [[2] * 3, [0] * 3] if rank == 3 else []
        check(f"aten::max_unpool{rank}d", values, indices, x.shape[2:], *extra, strides=rank == 2)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("max_pool2d", ([0, 2],), "greater than zero"),
        ("max_pool2d", ([2, 2], [0, 1]), "stride"),
        ("max_pool2d", ([2, 2], [], [2, 2]), "at most half"),
        ("max_pool2d", ([5, 5],), "too small"),
        ("max_pool2d", ([2**62, 2], [], [0, 0], [2**62, 1]), "out of range"),
        ("max_pool1d", ([2],), "Expected 2D or 3D"),
        ("avg_pool2d", ([2, 2], [], [0, 0], False, True, 0), "divisor"),
        ("adaptive_avg_pool2d", ([-1, 2],), "output_size"),
        ("max_unpool2d", (torch.full((1, 2, 4, 4), 64), [8, 8]), "invalid max index"),
    ],
)
def test_refusals(name, arguments, message):
    check_error(f"aten::{name}", noise(1, 2, 4, 4), *arguments, match=message)
