import pytest
import torch
from ops.harness import check, check_error
from ops.images import both_layouts, noise

AMOUNTS = [[2, 1], [0, 3], [-1, 2], [0, 0], [1, 2, 3, 0], [-1, 1, 2, -2], [1, 1, 2, 2, 3, 1], [-1, 0, 1, -1, 0, 2]]


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("amounts", AMOUNTS)
def test_modes(mode, amounts):
    x = noise(2, 3, *[5, 6, 7][: len(amounts) // 2])
    for each in [x, x[0], x[:0], (x * 50).to(torch.int16)]:
        check("aten::pad", each, amounts, mode)
    for each in both_layouts(x):
        check("aten::pad", each, amounts, mode, strides=mode != "circular")


def test_constant_values_and_extremes():
    x = noise(2, 3)
    check("aten::constant_pad_nd", x, [1, 1, 2, 0], -torch.inf)
    check("aten::constant_pad_nd", x, [])
    check("aten::constant_pad_nd", x, [-3, 2], 7)
    check("aten::constant_pad_nd", x, [-1, -2])
    check("aten::constant_pad_nd", x[:0], [1, 1, 2, 2], 3)
    check("aten::constant_pad_nd", x > 0, [1, 1], True)
    check("aten::constant_pad_nd", x.long(), [1, 1], 2**53 + 1)
    check("aten::constant_pad_nd", torch.tensor(1.0), [])


def test_named_operators():
    check("aten::reflection_pad1d", noise(2, 5), [4, -3])
    check("aten::reflection_pad2d", noise(2, 7, 9), [8, 5, 6, 0])
    check("aten::replication_pad2d", noise(2, 1, 2), [9, 0, 3, 3])
    check("aten::_pad_circular", noise(2, 2, 3), [3, 3])
    check("aten::_pad_enum", noise(2, 2, 3), [1, 2], 1)


@pytest.mark.parametrize(
    ("amounts", "mode", "message"),
    [
        ([1], "constant", "divisible by 2"),
        ([1] * 8, "constant", "two times the input dimension"),
        ([-3, -2], "constant", "negative output size"),
        ([2**62, 2**62], "constant", "overflow"),
        ([4, 0], "reflect", "less than the corresponding input dimension"),
        ([5, 0], "circular", "more than once"),
        ([1, 1], "wrap", "Unrecognised"),
    ],
)
def test_refusals(amounts, mode, message):
    check_error("aten::pad", noise(2, 3, 4), amounts, mode, match=message)
