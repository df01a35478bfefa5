import math
import random

import modelrun
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import check, check_error
from ops.images import noise


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("bA", [(2, 3)]),
        ("i,j->ij", [(2,), (3,)]),
        (" ... i j , ... j k -> ... i k ", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,i->", [(2, 3, 4), (2,)]),
        ("i...j,...", [(2, 3, 4), (5, 1)]),
        ("bn,anm,bm->ba", [(2, 5), (3, 5, 4), (2, 4)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    for dtype in (torch.float32, torch.int64, torch.complex64):
        check("aten::einsum", equation, [noise(*shape, dtype=dtype) for shape in shapes], strides=False)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("abcde", max_size=4), min_size=1, max_size=4), st.data())
def test_random_equations(inputs, data):
    letters = data.draw(st.permutations(sorted(set("".join(inputs)))))
    output = "".join(letters[: data.draw(st.integers(0, len(letters)))])
    sizes = {letter: data.draw(st.integers(1, 3)) for letter in letters}
    operands = [noise(*(sizes[letter] for letter in each), seed=i).double() for i, each in enumerate(inputs)]
    check("aten::einsum", f"{','.join(inputs)}->{output}", operands, strides=False)


@pytest.mark.parametrize("seed", range(4))
def test_thin_and_thick_products_in_any_layout(seed):
    """The sizes lie around those of a vector and of a tile, so that every way of laying out the lanes is taken."""
    choices = random.Random(seed)
    for _ in range(60):
        letters = "abcde"[: choices.randint(2, 5)]
        lengths = choices.sample([1, 2, 3, 3, 5, 7, 16, 19, choices.choice([33, 300, 2100])], len(letters))
        sizes = dict(zip(letters, lengths, strict=True))
        inputs = ["".join(choices.sample(letters, choices.randint(1, len(letters)))) for _ in range(2)]
        used = sorted(set("".join(inputs)))
        output = "".join(choices.sample(used, choices.randint(0, len(used))))
        if math.prod(sizes.values()) > 500_000:
            continue
        dtype = choices.choice([torch.float32, torch.float64])
        # Small whole numbers, whose sums are exact in any order.
        operands = [(noise(*map(sizes.get, each), seed=i) * 2).round().to(dtype) for i, each in enumerate(inputs)]
        check("aten::einsum", f"{','.join(inputs)}->{output}", operands, strides=False)


@pytest.mark.parametrize("equation", ["ij,jk->ki", "bij,bjk->bik", "bij,bjk->kbi", "eab,eac->ecb", "ea,eb->eba"])
def test_a_product_is_laid_out_as_in_pytorch(equation):
    sizes = dict(zip("abceijk", (3, 4, 5, 20, 6, 7, 9), strict=True))
    operands = [noise(*map(sizes.get, each)) for each in equation.partition("->")[0].split(",")]
    result = modelrun.call_op("aten::einsum", equation, operands)
    assert result.strides == torch.einsum(equation, operands).numpy().strides


def test_an_order_is_chosen():
    # From left to right, the first product would have 10^12 elements.
    vector = torch.ones(1_000_000)
    assert modelrun.call_op("aten::einsum", "i,j,i,j->", [vector] * 4) == pytest.approx(1e12)


def test_other_products():
    check("aten::einsum", "ij,jk,kl->il", [noise(2, 3), noise(3, 4), noise(4, 5)], path=[1, 2, 0, 1], strides=False)
    check("aten::tensordot", noise(2, 3, 4), noise(4, 5, 2), [0, -1], [2, 0])
    check("aten::tensordot", noise(2, 3), noise(4), [], [])
    check("aten::tensordot", noise(2, 1, dtype=torch.int32), noise(4, 3, dtype=torch.int32), [1], [0])
    check("aten::kron", noise(2, 3), noise(4, 2, 2))
    check("aten::kron", noise(), noise(2, dtype=torch.int64))
    check("aten::cross", noise(2, 3, 3), noise(2, 3, 3, seed=1))
    check("aten::linalg_cross", noise(4, 3), noise(1, 3))


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "does not describe 2 operands"),
        ("i,jk", "number of subscripts"),
        ("ij,jk", "does not broadcast"),
        ("ii,jk", "repeated"),
        ("ij,kl->ii", "more than once"),
        ("ij,kl->z", "no input operand"),
        ("i1,kl", "invalid subscript"),
        ("..i,kl", "ellipsis"),
    ],
)
def test_refusals(equation, message):
    check_error("aten::einsum", equation, [noise(2, 3), noise(4, 5)], match=message)
