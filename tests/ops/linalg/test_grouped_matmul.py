import modelrun
import pytest
import torch
from ops.harness import call, check

ENDS = torch.tensor([2, 2, 7], dtype=torch.int32)


def test_each_group_meets_its_own_matrix():
    rows, weights = torch.randn(7, 8), torch.randn(3, 8, 4)
    expected = check("aten::_grouped_mm", rows, weights, ENDS)
    assert torch.equal(call("transformers::grouped_mm_fallback", rows, weights, ENDS), expected)
    check("aten::_grouped_mm", torch.randn(3, 4, 8), weights)


@pytest.mark.parametrize("ends", [[2, 1, 7], [2, 2, 8], [-1, 2, 7], [2, 7]])
def test_bad_offsets(ends):
    with pytest.raises(modelrun.Error, match="offset"):
        call("aten::_grouped_mm", torch.randn(7, 8), torch.randn(3, 8, 4), torch.tensor(ends))
