import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from ops.harness import HAS_RECENT_TORCH, call, check, check_error
from ops.images import both_layouts, noise

NEAREST = [(f"{name}{rank}d", rank) for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)]
PLANAR = [
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    *(f"_upsample_{name}2d_aa" for name in ("bilinear", "bicubic")),
    *(["_upsample_lanczos2d_aa"] if HAS_RECENT_TORCH else []),
]
SMOOTH = [("upsample_linear1d", 1), ("upsample_trilinear3d", 3), *((name, 2) for name in PLANAR)]
seeded = settings(derandomize=True, max_examples=25, deadline=None)


def draw_problem(data, rank, dtypes):
    """Images, and either an output size or scale factors."""
    sizes = st.lists(st.integers(1, 90 // rank), min_size=rank, max_size=rank)
    x = noise(1, data.draw(st.sampled_from([1, 3, 20])), *data.draw(sizes), dtype=data.draw(st.sampled_from(dtypes)))
    scales = [data.draw(st.sampled_from([0.3, 0.5, 1.0, 1.7, 2.0, 3.0])) for _ in range(rank)]
    if data.draw(st.booleans()) and all(size * scale >= 1 for size, scale in zip(x.shape[2:], scales, strict=True)):
        return x, None, scales
    return x, data.draw(sizes), None


@pytest.mark.parametrize(("name", "rank"), NEAREST)
@seeded
@given(data=st.data())
def test_nearest(name, rank, data):
    images, size, scales = draw_problem(data, rank, [torch.float32, torch.float64, torch.uint8, torch.bfloat16])
    for x in both_layouts(images):
        check(f"aten::{name}.vec", x, size, scales, rtol=0, atol=0, strides=x[0, 0].numel() > 1)


@pytest.mark.parametrize(("name", "rank"), SMOOTH)
@seeded
@given(data=st.data(), align_corners=st.booleans())
def test_smooth(name, rank, data, align_corners):
    images, size, scales = draw_problem(data, rank, [torch.float32, torch.float64])
    # PyTorch's antialiasing gives every row of a single column the first one's weights.
    assume(not name.endswith("_aa") or (size[-1] if size else int(images.size(-1) * scales[-1])) > 1)
    for x in both_layouts(images):
        check(f"aten::{name}.vec", x, size, align_corners, scales, strides=x[0, 0].numel() > 1)


@pytest.mark.parametrize("name", PLANAR)
@seeded
@given(data=st.data(), align_corners=st.booleans())
def test_bytes_are_exact(name, data, align_corners):
    images, size, scales = draw_problem(data, 2, [torch.uint8])
    for x in both_layouts(images):
        check(f"aten::{name}.vec", x, size, align_corners, scales, strides=x[0, 0].numel() > 1)


def test_antialiasing_a_single_column():
    x = noise(1, 2, 5, 1)
    expected = torch.ops.aten._upsample_bicubic2d_aa(x.repeat(1, 1, 1, 2), [8, 2], False)[..., :1]
    torch.testing.assert_close(call("aten::_upsample_bicubic2d_aa", x, [8, 1], False), expected)


def test_nearest_picks_from_the_left():
    assert call("aten::upsample_nearest1d", torch.arange(5.0).view(1, 1, 5), [3]).flatten().tolist() == [0, 1, 3]


def test_plain_overloads_and_special_values():
    x = noise(2, 3, 5, 6)
    check("aten::upsample_bilinear2d", x, [8, 9], False, 1.7, 1.6)
    check("aten::upsample_nearest2d", x, [10, 6], 2.1, 1.1)
    check("aten::upsample_bicubic2d", x[:0], [8, 9], True)
    x[0, 0, 0, 0], x[0, 1, 4, 5], x[1, 0, 2, 2] = torch.inf, -torch.inf, torch.nan
    check("aten::upsample_nearest2d", x, [7, 13])
    check("aten::upsample_bilinear2d", x, [7, 13], False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_compute_in_float32(dtype):
    x = noise(1, 3, 5, 6, dtype=dtype)
    expected = torch.nn.functional.interpolate(x.float(), (9, 11), mode="bilinear").to(dtype)
    torch.testing.assert_close(call("aten::upsample_bilinear2d", x, [9, 11], False), expected)


@pytest.mark.parametrize("mode", ["nearest", "area", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "scales", "recompute"), [([4, 9], None, None), *((None, [1.7, 0.6], each) for each in (None, True, False))]
)
def test_torchscript_interpolate(mode, size, scales, recompute):
    x = noise(1, 2, 7, 8)
    expected = torch._C._jit_get_operation("aten::__interpolate")[0](x, size, scales, mode, None, recompute)
    torch.testing.assert_close(
        call("aten::__interpolate.size_list_scale_list", x, size, scales, mode, None, recompute), expected
    )


def test_refusals():
    x = noise(1, 2, 3, 4)
    check_error("aten::upsample_nearest2d", x, [0, 2], match="greater than 0")
    check_error("aten::upsample_nearest1d", x, [2], match="3D data tensor")
    check_error("aten::upsample_nearest2d.vec", x, None, None, match="exactly one")
    check_error("aten::upsample_nearest2d.vec", x, None, [torch.inf, 1.0])
    check_error("aten::upsample_bilinear2d", x.long(), [2, 2], False, match="int64")
