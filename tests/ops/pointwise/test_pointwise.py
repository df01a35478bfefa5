import itertools
import math

import modelrun
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.harness import HAS_RECENT_TORCH, call, check, check_error, torch_operator
from ops.samples import COMPLEX, DTYPES, FLOATS, INTEGERS, SPECIAL, channels_last, sample

UNARY = """
special_logit special_psi special_ndtr special_entr
abs absolute neg negative sign sgn square floor ceil trunc fix round frac sqrt rsqrt reciprocal exp exp2 expm1 log
log2 log10 log1p sin cos tan asin acos atan arcsin sinh cosh tanh asinh acosh atanh sinc deg2rad rad2deg sigmoid
special_expit erf erfc erfinv lgamma digamma i0 logit angle conj_physical bitwise_not logical_not isnan isinf isfinite
isposinf isneginf isreal signbit positive relu relu6 hardtanh leaky_relu elu selu celu gelu silu mish hardsigmoid
hardswish softplus hardshrink softshrink log_sigmoid rrelu frexp.Tensor
"""

BINARY = """
add.Tensor sub.Tensor rsub.Tensor mul.Tensor div.Tensor true_divide.Tensor floor_divide remainder.Tensor fmod.Tensor
pow.Tensor_Tensor float_power.Tensor_Tensor atan2 hypot copysign.Tensor heaviside logaddexp logaddexp2 xlogy.Tensor
gcd lcm maximum minimum max.other min.other fmax fmin eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor
logical_and logical_or logical_xor bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor __and__.Tensor
__or__.Tensor __xor__.Tensor bitwise_left_shift.Tensor bitwise_right_shift.Tensor __lshift__.Tensor __rshift__.Tensor
clamp_min.Tensor clamp_max.Tensor isclose
"""

WITH_NUMBER = """
add.Scalar add.Tensor sub.Scalar rsub.Scalar mul.Scalar mul.Tensor div.Scalar floor_divide.Scalar remainder.Scalar
fmod.Scalar pow.Tensor_Scalar copysign.Scalar eq.Scalar ne.Scalar lt.Scalar ge.Scalar bitwise_and.Scalar __or__.Scalar
__lshift__.Scalar clamp_min clamp_max
"""


def check_either(name, *args, **kwargs):
    """The runtime must agree with PyTorch, on the result or on there being none."""
    try:
        torch_operator(name)(*(a.clone() if isinstance(a, torch.Tensor) else a for a in args))
    except RuntimeError:
        check_error(name, *args)
    else:
        check(name, *args, **kwargs)


def check_if_defined(name, *args, **kwargs):
    """PyTorch leaves some dtypes unimplemented for no reason of meaning, and the runtime need not."""
    try:
        torch_operator(name)(*(a.clone() if isinstance(a, torch.Tensor) else a for a in args))
    except RuntimeError:
        return
    check(name, *args, **kwargs)


def nonzero(tensor):
    return tensor.masked_fill(tensor == 0, 3)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name):
    for dtype in DTYPES:
        x = sample(3, 7, dtype=dtype)
        if name in ("logit", "special_logit", "special_ndtr") and dtype in (torch.float16, torch.bfloat16):
            # PyTorch rounds each step to the half type, and the runtime rounds only the result.
            torch.testing.assert_close(
                call(f"aten::{name}", x), torch_operator(f"aten::{name}")(x.float()).to(dtype), equal_nan=True
            )
        else:
            check_either(f"aten::{name}", x, noncontiguous=dtype == torch.float32)
    check_if_defined(f"aten::{name}", torch.empty(0, 3))
    check_if_defined(f"aten::{name}", torch.tensor(0.25))
    if f"aten::{name}_" in modelrun.operators():
        check_either(f"aten::{name}_", sample(3, 7))
        check_either(f"aten::{name}_", sample(3, 7, dtype=torch.int32))


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_special_values(name):
    check_if_defined(f"aten::{name}", torch.tensor(SPECIAL, dtype=torch.float64), noncontiguous=False)
    # oneDNN, which PyTorch uses for long rows of GELU, turns infinity into NaN. Single elements are its own.
    for value in SPECIAL:
        check_if_defined(f"aten::{name}", torch.tensor([value]))


@pytest.mark.parametrize(
    ("name", "low", "high", "absolute"),
    [
        ("exp", -87, 88, 0),
        ("exp2", -126, 127.9, 0),
        ("expm1", -3, 3, 0),
        ("log", 1e-3, 1e4, 0),
        ("log1p", -0.99, 3, 0),
        ("log2", 1e-3, 1e4, 0),
        ("log10", 1e-3, 1e4, 0),
        ("tanh", -10, 10, 0),
        ("sinh", -89.4, 89.4, 0),
        ("cosh", -89.4, 89.4, 0),
        ("tan", -1.5, 1.5, 0),
        ("atan", -50, 50, 0),
        ("asin", -1, 1, 0),
        ("erf", -5, 5, 0),
        ("sigmoid", -80, 30, 0),
        ("silu", -80, 30, 0),
        ("mish", -30, 30, 0),
        ("gelu", -8, 8, 2e-7),
        ("sin", -5e4, 5e4, 2e-7),
        ("cos", -5e4, 5e4, 2e-7),
    ],
)
def test_float32_is_accurate_to_a_few_units(name, low, high, absolute):
    x = torch.linspace(low, high, 100_003)
    exact = torch_operator(f"aten::{name}")(x.double())
    torch.testing.assert_close(call(f"aten::{name}", x).double(), exact, rtol=5e-7, atol=absolute)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary(name):
    for dtype in DTYPES:
        if dtype.is_complex and name.startswith("logaddexp"):
            continue
        b = nonzero(sample(7, dtype=dtype, seed=1))
        check_if_defined(f"aten::{name}", sample(3, 7, dtype=dtype), b, noncontiguous=dtype == torch.float32)
    special = torch.tensor(SPECIAL[:-1])
    check_if_defined(f"aten::{name}", special[:, None], special)
    check_if_defined(f"aten::{name}", sample(20, 32), sample(20, 32, seed=1))
    check_if_defined(f"aten::{name}", torch.empty(0, 1), torch.ones(3))


@pytest.mark.parametrize("name", WITH_NUMBER.split())
def test_numbers_as_operands(name):
    for dtype, number in itertools.product(
        [*FLOATS, torch.int64, torch.int8, torch.uint8, torch.bool], [2, 0.3, -3, True]
    ):
        check_if_defined(f"aten::{name}", sample(9, dtype=dtype), number, noncontiguous=False)


def test_promotion():
    for first, second in itertools.product(DTYPES, repeat=2):
        if {first, second} & {torch.float16, torch.bfloat16} and {first, second} & set(COMPLEX):
            continue  # There is no complex32.
        a = sample(5, dtype=first)
        for b in sample(5, dtype=second, seed=1), sample(dtype=second, seed=1):
            check("aten::mul.Tensor", a, b, noncontiguous=False)
            check_either("aten::add_.Tensor", a, b, noncontiguous=False)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("add.Tensor", (sample(4, 5), sample(5, seed=1)), {"alpha": -2.5}),
        ("sub.Tensor", (sample(5, dtype=torch.int32), sample(5, dtype=torch.int64)), {"alpha": 3}),
        ("rsub.Scalar", (sample(5), 1, 2), {}),
        ("add.Scalar", (sample(5), 1 + 2j), {}),
        ("div.Tensor_mode", (sample(20), sample(20, seed=1)), {"rounding_mode": "floor"}),
        ("div.Tensor_mode", (sample(20), sample(20, seed=1)), {"rounding_mode": "trunc"}),
        ("div.Scalar_mode", (sample(20, dtype=torch.int64), -4), {"rounding_mode": "trunc"}),
        ("div.Scalar_mode", (sample(20, dtype=torch.int64), -4), {"rounding_mode": None}),
        ("div_.Scalar_mode", (sample(20, dtype=torch.int64), 4), {"rounding_mode": "floor"}),
        ("floor_divide.Scalar", (torch.tensor([1.0, 0.3, 0.7]), 0.1), {}),
        ("remainder.Scalar_Tensor", (7, torch.tensor([2, -3])), {}),
        ("pow.Scalar", (10000, torch.linspace(0, 1, 32)), {}),
        ("pow.Scalar", (2, torch.arange(-2, 9)), {}),
        *[("pow.Tensor_Scalar", (torch.tensor(SPECIAL), p), {}) for p in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 0.75)],
        ("pow_.Scalar", (sample(40).abs(), 2.2), {}),
        ("ldexp.Tensor", (sample(5), torch.arange(5)), {}),
        ("lerp.Scalar", (sample(9), sample(9, seed=1), 0.8), {}),
        ("lerp_.Tensor", (sample(9), sample(9, seed=1), sample(9, seed=2)), {}),
        ("addcmul", (sample(2, 9), sample(9, seed=1), sample(2, 1, seed=2)), {"value": 0.5}),
        ("addcdiv_", (sample(9), sample(9, seed=1), sample(9, seed=2)), {"value": 2}),
        ("clamp", (sample(9), -1, 0.5), {}),
        ("clamp", (sample(9), 1, -1), {}),
        *([("clamp", (sample(9), None, math.nan), {})] if HAS_RECENT_TORCH else []),
        ("clamp", (sample(9, dtype=torch.int64), 0.5), {}),
        ("clamp_.Tensor", (sample(2, 9), sample(9, seed=1), sample(2, 1, seed=2)), {}),
        ("where.self", (sample(3, 1, dtype=torch.bool), sample(4), sample(3, 4, dtype=torch.float64)), {}),
        ("where.ScalarOther", (sample(4, dtype=torch.bool), sample(4, dtype=torch.float16), -math.inf), {}),
        ("where.Scalar", (sample(4, dtype=torch.bool), 1, 2.5), {}),
        ("masked_fill.Scalar", (sample(4, 3).t(), sample(4, dtype=torch.bool), -math.inf), {}),
        ("masked_fill.Scalar", (sample(4, dtype=torch.int64), sample(3, 4, dtype=torch.bool), 2.7), {}),
        ("masked_fill_.Tensor", (sample(3, 4), sample(4, dtype=torch.bool), torch.tensor(2)), {}),
        *[("nan_to_num", (torch.tensor(SPECIAL).to(dtype),), {}) for dtype in FLOATS],
        ("nan_to_num_", (torch.tensor(SPECIAL), 1.0, 2.0, 3.0), {}),
        ("round.decimals", (sample(30) * 100,), {"decimals": 1}),
        ("round.decimals", (sample(30) * 100,), {"decimals": -1}),
        ("logit", (sample(30), 0.1), {}),
        ("gelu", (sample(100),), {"approximate": "tanh"}),
        ("elu", (sample(30), 0.5, 2, 3), {}),
        ("celu", (sample(30), 0.5), {}),
        ("softplus", (sample(30), 2, 1), {}),
        ("threshold", (torch.tensor(SPECIAL), 0.5, 7), {}),
        ("hardtanh_", (sample(30), 0, 6), {}),
        ("prelu", (channels_last(sample(2, 5, 3, 3)), sample(5)), {}),
        ("prelu", (sample(4), sample(1)), {}),
        ("glu", (sample(3, 8, 2), 1), {}),
        ("complex", (sample(3, 1), sample(4)), {}),
        ("polar", (sample(4).abs(), sample(4, seed=1)), {}),
        ("isclose", (torch.tensor(SPECIAL), torch.tensor(SPECIAL) + 1e-6, 1e-5, 1e-8, True), {}),
        ("allclose", (sample(4), sample(4) + 1e-3), {}),
        ("equal", (sample(4), sample(4)), {}),
        ("equal", (sample(4), sample(4, 1)), {}),
        ("__iand__.Tensor", (sample(9, dtype=torch.bool), sample(9, dtype=torch.bool, seed=1)), {}),
        ("eq_.Scalar", (sample(9, dtype=torch.int32), 2), {}),
        ("eq.Scalar", (torch.tensor([0.1], dtype=torch.float16), 0.1), {}),
        ("mul.Scalar", (torch.tensor([1e-3], dtype=torch.float16), 1e6), {}),
    ],
)
def test_operator(name, args, kwargs):
    check(f"aten::{name}", *args, **kwargs)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter(dtype):
    values = torch.tensor(SPECIAL).to(dtype)
    check("aten::nextafter", values[:, None], values, rtol=0)


def test_powers_and_logarithms_round_as_the_exact_values_do():
    x = torch.logspace(-9, 9, 50_001)
    for exponent in 2.5, -0.37, 1e-3, 31.5:
        exact = x.double().pow(torch.tensor(exponent).double()).float()
        torch.testing.assert_close(call("aten::pow.Tensor_Scalar", x, exponent), exact, rtol=1.2e-7, atol=1e-44)
    x = torch.logspace(-44, 38, 50_001)
    torch.testing.assert_close(call("aten::log2", x), x.double().log2().float(), rtol=1.2e-7, atol=0)


def test_exact_powers_are_exact():
    roots = torch.arange(1.0, 41, dtype=torch.float64)
    assert torch.equal(call("aten::pow.Tensor_Scalar", roots**2, 0.5 * 5), roots**5)
    assert torch.equal(
        call("aten::pow.Tensor_Tensor", roots[:, None], roots[:9]), (roots.long()[:, None] ** roots[:9].long()).double()
    )
    bases, exponents = (
        (torch.randn(4000, dtype=torch.float64) * 8).exp(),
        torch.rand(4000, dtype=torch.float64) * 32 - 16,
    )
    check("aten::pow.Tensor_Tensor", bases, exponents, rtol=5e-16, atol=0)


def test_conj_gives_the_conjugate():
    z = sample(4, dtype=torch.complex64)
    assert torch.equal(call("aten::conj", z), z.conj_physical())


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("add.Tensor", (sample(2), sample(3)), "must match the size"),
        ("add_.Tensor", (sample(3), sample(2, 3)), "doesn't match the broadcast shape"),
        ("add_.Scalar", (torch.arange(3), 0.5), "can't be cast"),
        ("add_.Scalar", (sample(1).expand(3), 1), "more than one element"),
        ("add.Scalar", (torch.arange(3), 1, 0.5), "alpha must not be a floating"),
        ("sub.Tensor", (sample(3), sample(3, dtype=torch.bool)), "Subtraction"),
        ("pow.Tensor_Scalar", (torch.arange(3), -1), "negative integer powers"),
        ("floor_divide", (torch.arange(3), torch.arange(3)), "ZeroDivisionError"),
        ("remainder.Scalar", (torch.arange(3), 0), "ZeroDivisionError"),
        ("fmod.Scalar", (torch.arange(3, dtype=torch.uint8), 256), "ZeroDivisionError"),
        ("bitwise_and.Scalar", (sample(3), 1), "not implemented"),
        ("lt.Scalar", (sample(3, dtype=torch.complex64), 1), "not implemented"),
        ("clamp", (sample(3),), "At least one"),
        ("where.self", (sample(3), sample(3), sample(3)), "boolean"),
        ("masked_fill.Scalar", (sample(3), sample(3), 1), "boolean"),
        ("masked_fill.Scalar", (sample(3, dtype=torch.float16), sample(3, dtype=torch.bool), -1e9), "overflow"),
        ("lerp.Scalar", (sample(3), sample(3, dtype=torch.float64), 0.5), "one dtype"),
        ("masked_fill.Tensor", (torch.arange(2), torch.tensor(True), torch.tensor(1j)), "overflow"),
        ("glu", (sample(3),), "must be even"),
        ("prelu", (sample(2, 3), sample(2)), "Mismatch"),
    ],
)
def test_refusal(name, args, message):
    check_error(f"aten::{name}", *args, match=message)


def test_overlap_in_place():
    x = sample(4, 4)
    check("aten::mul_.Tensor", x, x, noncontiguous=False)
    check("aten::add_.Tensor", x[:, 0], x[:, 1], noncontiguous=False)
    check_error("aten::add_.Tensor", x[1:], x[:-1], match="single memory location")


def test_integer_division_follows_python():
    a, b = torch.tensor([-9, 9]), torch.tensor([4, -4])
    assert check("aten::floor_divide", a, b).tolist() == [-3, -3]
    assert check("aten::remainder.Tensor", a, b).tolist() == [3, -3]
    for dtype in INTEGERS[:-1]:
        least = torch.tensor([torch.iinfo(dtype).min], dtype=dtype)
        assert call("aten::floor_divide.Scalar", least, -1) == least
        assert call("aten::div.Scalar_mode", least, -1, rounding_mode="trunc") == least
        assert call("aten::remainder.Scalar", least, -1) == 0


def test_integers_never_pass_through_a_float():
    assert check("aten::clamp", torch.tensor([2**32 + 1]), 0, 10).item() == 10
    assert check("aten::add.Scalar", torch.tensor([16777217], dtype=torch.int32), 0).item() == 16777217
    assert not check("aten::eq.Scalar", torch.tensor([2**53 + 1]), 2**53).item()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64])
def test_narrow_integers_wrap_and_compare_as_in_pytorch(dtype):
    bits = torch.randint(-(2**63), 2**63 - 1, (2, 70, 131), generator=torch.Generator().manual_seed(0))
    a, b = bits > 0 if dtype == torch.bool else bits.to(dtype)
    names = "add.Tensor sub.Tensor mul.Tensor maximum minimum lt.Tensor eq.Tensor logical_xor bitwise_or.Tensor"
    for name, other in itertools.product(names.split(), [b, b[0], b[:, :1], b.T.contiguous().T]):
        check_if_defined(f"aten::{name}", a, other, noncontiguous=False)
    for name in "neg", "abs", "bitwise_not", "logical_not":
        check_if_defined(f"aten::{name}", a)
    for name, number in itertools.product(["add", "mul", "gt", "eq"], [0, 1, 0.5, 200, -1]):
        check_if_defined(f"aten::{name}.Scalar", a, number, noncontiguous=False)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_long_complex_rows(dtype):
    z = sample(203, dtype=dtype)
    z[::29] = torch.tensor([0, 1e-30j, 1e18, 2, -3, 80 + 1j, 1e-20])
    for name in "abs", "angle", "conj_physical":
        check(f"aten::{name}", z)
    for name, x in itertools.product(["exp", "sin", "cos"], [z[1:58], z.real.clamp(-9, 9).to(dtype)]):
        check(f"aten::{name}", x)
    check("aten::div.Tensor", z, sample(203, dtype=dtype, seed=1))
    check("aten::complex", z.imag, z.real)


def test_float_remainders_are_exact():
    a, b = sample(4000) * 1e3, sample(4000, seed=1)
    for name in "fmod.Tensor", "remainder.Tensor", "floor_divide":
        check(f"aten::{name}", a, b, rtol=0)


def test_whole_powers_of_floats_are_exact():
    assert torch.equal(call("aten::log2", 2 ** torch.arange(-126.0, 128)), torch.arange(-126.0, 128))
    assert torch.equal(call("aten::log10", 10 ** torch.arange(11.0)), torch.arange(11.0))
    assert torch.equal(call("aten::exp2", torch.arange(-16.0, 16)), 2 ** torch.arange(-16.0, 16))
    assert torch.equal(call("aten::pow.Tensor_Scalar", torch.arange(1.0, 33), 4), torch.arange(1, 33).pow(4).float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_large_operands_in_every_layout(dtype):
    x = sample(2, 37, 33, 35, dtype=dtype)
    for other in x.flip(0), channels_last(x), x[0, :, :1, :1], x[0, 0, 0], x[..., :1], x[0, 0, 0, 0]:
        check("aten::add.Tensor", x, other, noncontiguous=False)
        check("aten::lt.Tensor", channels_last(x), other, noncontiguous=False)
        check("aten::mul_.Tensor", channels_last(x)[:, 1:], other.expand_as(x)[:, :-1].clone(), noncontiguous=False)


@st.composite
def broadcasting_pairs(draw):
    sizes = draw(st.lists(st.sampled_from([1, 2, 3, 17, 40]), max_size=4).filter(lambda s: math.prod(s) < 50_000))

    def operand(seed):
        own = [size if draw(st.integers(0, 3)) else 1 for size in sizes[draw(st.integers(0, 1)) :]]
        order = draw(st.permutations(range(len(own))))
        dtype = draw(st.sampled_from([torch.float32, torch.float32, torch.float16, torch.float64, torch.uint8]))
        stored = sample(*(own[dim] for dim in order), dtype=dtype, seed=seed)
        return stored.permute([order.index(dim) for dim in range(len(own))])

    return operand(0), operand(1)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(broadcasting_pairs())
def test_any_broadcast_and_stride_order(pair):
    check("aten::sub.Tensor", *pair)


@pytest.mark.parametrize("source", DTYPES)
def test_copy_converts_and_transposes(source):
    x = sample(3, 19, 35, dtype=source)
    for target in DTYPES:
        if source.is_complex and not target.is_complex:
            continue
        for permuted in x, x.transpose(1, 2), x.transpose(0, 1):
            check("aten::copy_", torch.empty(permuted.shape, dtype=target), permuted, rtol=0, noncontiguous=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_converts_exactly(dtype):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    floats = check("aten::copy_", torch.empty(2**16), halves, rtol=0, noncontiguous=False)
    midpoints = (floats[1:].double() + floats[:-1].double()).div(2).float()
    for values in floats, midpoints, floats * 1.0003:
        check("aten::copy_", torch.empty(len(values), dtype=dtype), values, rtol=0, noncontiguous=False)


def test_atan2_into_a_given_tensor():
    check("aten::atan2.out", torch.randn(2, 3), torch.randn(3), out=torch.empty(2, 3, dtype=torch.float64))
    check_error("aten::atan2.out", torch.randn(3), torch.randn(3), out=torch.zeros(3, dtype=torch.int64))
