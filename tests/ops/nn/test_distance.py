import pytest
import torch
from ops.harness import check, check_error
from ops.images import noise


@pytest.mark.parametrize("p", [0.0, 0.5, 1.0, 2.0, 3.0, torch.inf])
def test_norms(p):
    check("aten::cdist", noise(2, 1, 4, 5), noise(3, 6, 5), p)
    check("aten::_cdist_forward", noise(30, 5).double(), noise(7, 5).double(), p, None)
    check("aten::pdist", noise(6, 21), p)
    check("aten::pairwise_distance", noise(4, 5), noise(5), p, keepdim=True)


def test_empty_and_refusals():
    check("aten::cdist", noise(0, 5), noise(3, 5))
    check("aten::cdist", noise(2, 0), noise(3, 0))
    check("aten::pdist", noise(1, 5))
    check_error("aten::cdist", noise(2, 4), noise(2, 5), match="number of columns")
    check_error("aten::pdist", noise(2, 4), -1.0, match="non-negative")
