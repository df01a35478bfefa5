import pytest
from ops.harness import check, check_error
from ops.images import both_layouts, noise


@pytest.mark.parametrize(
    "blocks",
    [
        ([2, 3], [1, 1], [0, 0], [1, 1]),
        ([2, 3], [1, 1], [0, 0], [2, 3]),
        ([3, 5], [2, 1], [1, 2], [3, 2]),
        ([3, 3], [3, 2], [2, 0], [2, 4]),
        ([8, 9], [1, 1], [0, 0], [1, 1]),
    ],
)
def test_unfold_and_fold(blocks):
    images = noise(2, 3, 8, 9)
    for x in [*both_layouts(images), images[0], images[:0], images.double()]:
        check("aten::col2im", check("aten::im2col", x, *blocks), [8, 9], *blocks)


def test_refusals():
    check_error("aten::im2col", noise(1, 2, 2), [3, 3], [1, 1], [0, 0], [1, 1], match="no sliding block")
    check_error("aten::im2col", noise(1, 2, 2), [1, 1], [1, 1], [0, 0], [0, 1], match="stride")
    check_error("aten::col2im", noise(4, 5), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1], match="number of sliding blocks")
    check_error("aten::col2im", noise(5, 4), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1], match="divisible")
