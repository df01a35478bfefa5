"""Attention gives PyTorch's answer whatever lies at the positions that its mask hides."""

import math

import modelrun
import pytest
import torch
from exporting import assert_same, both_ways, exported

LOWEST = torch.finfo(torch.float32).min
MASKINGS = {
    "filled with -inf": lambda scores, hidden: scores.masked_fill(hidden, -math.inf),
    "filled with the lowest": lambda scores, hidden: scores.masked_fill(hidden, LOWEST),
    "added": lambda scores, hidden: scores + torch.zeros(()).masked_fill(hidden, -math.inf),
}


@pytest.mark.parametrize("masking", MASKINGS)
def test_odd_numbers_at_hidden_positions(masking):
    def forward(self, query, key, value, hidden):
        return MASKINGS[masking](query @ key.transpose(-2, -1) / 4, hidden).softmax(-1) @ value

    query, key, value = torch.randn(2, 2, 5, 8), torch.randn(2, 2, 70, 8), torch.randn(2, 2, 70, 8)
    hidden = torch.zeros(2, 1, 5, 70, dtype=torch.bool)
    hidden[..., [0, 30, 69]] = True
    hidden[1, :, 2] = True
    optimized, plain = both_ways(exported(forward, query, key, value, hidden))
    assert "spelled_out_attention" in str(optimized.forward.optimized_graph)

    calls = [(query, key, value, hidden)]
    for odd in [math.nan, math.inf, 1e37]:
        for position in [0, 30, 69]:
            odd_key, odd_value = key.clone(), value.clone()
            odd_key[:, :, position, 0] = odd_value[:, :, position, 0] = odd
            calls += [(query, odd_key, value, hidden), (query, key, odd_value, hidden)]
    for call in calls:
        for loaded in (optimized, plain):
            assert_same(loaded(*call), forward(None, *call), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("masking", ["bool", "added", "causal"])
def test_fused_attention_has_nan_where_pytorch_has(masking, queries, dtype):
    query, key, value = (torch.randn(1, 2, length, 8, dtype=dtype) for length in (queries, 70, 70))
    visible = torch.ones(queries, 70, dtype=torch.bool)
    visible[:, :17] = visible[:, 30] = visible[:, 40:] = False
    added = torch.zeros(queries, 70, dtype=dtype).masked_fill(~visible, -math.inf)
    rest = {"bool": [visible], "added": [added], "causal": [None, 0.0, True]}[masking]
    for operand in (key, value):
        for position in (0, 30, 69):
            kept = operand[0, 1, position, 2].item()
            operand[0, 1, position, 2] = math.nan
            expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, *rest)
            ours = torch.as_tensor(modelrun.call_op("aten::scaled_dot_product_attention", query, key, value, *rest))
            assert torch.equal(ours.isnan(), expected.isnan())
            operand[0, 1, position, 2] = kept
