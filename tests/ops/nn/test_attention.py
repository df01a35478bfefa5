import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import call, check, check_error

SDPA = "aten::scaled_dot_product_attention"
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def make_mask(kind, queries, keys):
    if kind == "window":
        return (torch.arange(keys) - torch.arange(queries)[:, None] * keys // queries).abs() < 9
    if kind == "padding":
        return torch.arange(keys).expand(2, 1, 1, keys) >= torch.tensor([0, keys // 2]).view(2, 1, 1, 1)
    if kind == "sparse":
        return torch.rand(queries, keys) < 0.1
    if kind == "lowest":
        return (torch.rand(queries, keys) < 0.8) * torch.finfo(torch.float32).min
    return torch.randn(2, 1, queries, keys) if kind == "added" else None


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    queries=st.integers(1, 14) | st.just(270),
    keys=st.integers(1, 70) | st.sampled_from([256, 530]),
    depths=st.sampled_from([(1, 1), (8, 8), (20, 7), (32, 32), (64, 64), (16, 80)]),
    heads=st.sampled_from([(1, 1), (3, 3), (6, 2), (3, 1)]),
    kind=st.sampled_from(["none", "causal", "window", "padding", "sparse", "added", "lowest"]),
)
def test_against_float64(queries, keys, depths, heads, kind):
    q = torch.randn(2, queries, heads[0], depths[0]).transpose(1, 2)
    k, v = (torch.randn(2, heads[1], keys, depth) for depth in depths)
    mask = make_mask(kind, queries, keys)
    options = {"is_causal": kind == "causal", "enable_gqa": True}
    wide_mask = mask.double() if kind in ("added", "lowest") else mask
    expected = torch.ops.aten.scaled_dot_product_attention(q.double(), k.double(), v.double(), wide_mask, **options)
    torch.testing.assert_close(call(SDPA, q, k, v, mask, **options), expected.float(), **CLOSE)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-5), (torch.float64, 1e-12), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)],
)
def test_ranks_broadcasts_and_dtypes(dtype, tolerance):
    for shapes in [
        [(5, 8), (6, 8), (6, 8)],
        [(3, 5, 8), (3, 6, 8), (3, 6, 4)],
        [(2, 3, 1, 64), (2, 3, 6, 64), (2, 3, 6, 64)],
        [(2, 3, 5, 8), (1, 3, 6, 8), (2, 1, 6, 8)],
        [(2, 1, 5, 8), (2, 3, 6, 8), (2, 3, 6, 8), (5, 1)],
        [(2, 2, 3, 5, 8), (2, 2, 3, 6, 8), (2, 2, 3, 6, 8), (2, 1, 1, 5, 6)],
        [(2, 3, 0, 8), (2, 3, 6, 8), (2, 3, 6, 8)],
        [(2, 3, 5, 8), (2, 3, 0, 8), (2, 3, 0, 8)],
    ]:
        check(SDPA, *(torch.randn(shape).to(dtype) for shape in shapes), scale=0.3, rtol=tolerance, atol=tolerance)


def test_heads_lie_as_the_querys_do():
    q, k, v = torch.randn(2, 5, 3, 4, 8).permute(2, 0, 3, 1, 4)
    check(SDPA, q, k, v, **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_row_that_sees_nothing_is_zero(dtype):
    zeros, values = torch.zeros(1, 1, 2, 1, dtype=dtype), torch.tensor([[[[2], [4]]]], dtype=dtype)
    visible = torch.tensor([[True, True], [False, False]])
    for mask in (visible, visible.to(dtype).log()):
        assert check(SDPA, zeros, zeros, values, mask).flatten().tolist() == [3, 0]


@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("position", [0, 299])
def test_nan_spreads(operand, position):
    operands = torch.randn(3, 2, 300, 4)
    operands[operand, 0, position, 1] = math.nan
    check(SDPA, *operands, **CLOSE)


def test_flash_form_returns_log_sums():
    q, k, v = torch.randn(3, 2, 3, 5, 8)
    check(
        "aten::_scaled_dot_product_flash_attention_for_cpu",
        q,
        k,
        v,
        0.0,
        True,
        strides=False,
        noncontiguous=False,
        **CLOSE,
    )


@pytest.mark.parametrize("mask_type", [None, 0, 1])
def test_transformer_fast_paths(mask_type):
    x = torch.randn(2, 5, 8)
    mask = {None: None, 0: torch.ones(5, 5).triu(1) > 0, 1: torch.arange(5) >= torch.tensor([[5], [3]])}[mask_type]
    projections = [torch.randn(24, 8) / 3, torch.randn(24), torch.randn(8, 8) / 3, torch.randn(8)]
    for average in (True, False):
        check(
            "aten::_native_multi_head_attention", x, x, x, 8, 2, *projections, mask, True, average, mask_type, **CLOSE
        )
    rest = [*torch.randn(4, 8), torch.randn(16, 8) / 3, torch.randn(16), torch.randn(8, 16) / 3, torch.randn(8)]
    for flag in (True, False):
        check(
            "aten::_transformer_encoder_layer_fwd",
            x,
            8,
            2,
            *projections,
            flag,
            flag,
            1e-5,
            *rest,
            mask,
            mask_type,
            **CLOSE,
        )


def test_refusals():
    x = torch.randn(2, 4, 5, 8)
    check_error(SDPA, x, x.double(), x, match="same floating-point dtype")
    check_error(SDPA, x, x[..., :4], x, match="do not fit")
    check_error(SDPA, x, x[:, :2], x[:, :2])
    check_error(SDPA, x, x[:, :3], x[:, :3], enable_gqa=True, match="must divide")
    check_error(SDPA, x, x, x, torch.ones(5, 4))
    check_error(SDPA, x, x, x, torch.ones(5, 5, dtype=torch.int64), match="attn_mask dtype")
