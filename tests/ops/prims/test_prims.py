"""The primitives against Python itself."""

import math
import operator

import modelrun
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from modelrun.converter.builder import PackageBuilder
from ops.harness import call
from scripting import assert_same, from_text

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
INT64 = range(-(2**63), 2**63)
ints = st.one_of(
    st.integers(-9, 9), st.integers(INT64[0], INT64[-1]), st.sampled_from([INT64[0], INT64[-1], 2**53 + 1])
)
numbers = st.one_of(ints, st.floats(), st.sampled_from([0.1, 2.0**53, 2.0**63]))
texts = st.text("abAB1 ,\t\n\r-ßλΣ模😀", max_size=7)
parts = st.text("ab ,模", max_size=2)
bounds = st.integers(-8, 8)


def agree(name, function, *arguments):
    """The same value and type, or an error that starts with the name of Python's."""
    try:
        expected = function(*arguments)
        if isinstance(expected, int) and expected not in INT64:
            raise OverflowError
    except (ArithmeticError, LookupError, ValueError, TypeError) as error:
        with pytest.raises(modelrun.Error, match=f"^{type(error).__name__}"):
            modelrun.call_op(name, *arguments)
    else:
        assert repr(modelrun.call_op(name, *arguments)) == repr(expected), (name, arguments)


@quick
@given(numbers, numbers)
def test_arithmetic_and_comparisons(a, b):
    functions = {
        name: getattr(operator, name) for name in ["add", "sub", "mul", "floordiv", "eq", "ne", "lt", "le", "gt", "ge"]
    }
    for name, function in (functions | {"remainder": operator.mod}).items():
        agree(f"aten::{name}", function, a, b)
        if type(a) is type(b):
            agree(f"aten::{name}.{type(a).__name__}", function, a, b)
    agree("aten::div", lambda a, b: float(a) / float(b), a, b)
    agree("aten::neg.Scalar", operator.neg, a)
    agree("prim::pos", operator.pos, a)
    agree("prim::abs.Scalar", abs, a)
    agree("aten::Int.Scalar", int, a)
    agree("aten::str", str, a)
    agree("aten::isnan.float", math.isnan, float(a))
    for name in ["floor", "ceil", "trunc", "exp", "log", "sqrt", "sin", "cos", "tan", "asin", "atanh", "log1p"]:
        agree(f"aten::{name}.Scalar", getattr(math, name), a)


@quick
@given(ints, st.integers(-2, 70))
def test_shifts_powers_and_bases(a, count):
    agree("aten::__lshift__.int", operator.lshift, a, count)
    agree("aten::__rshift__.int", operator.rshift, a, count)
    agree("aten::pow.int_to_int", operator.pow, a, abs(count))
    agree("aten::gcd.int", math.gcd, a, count)
    for function in (bin, oct, hex):
        agree(f"aten::{function.__name__}", function, a)


@quick
@given(texts, st.none() | ints, st.none() | ints, ints)
def test_indices_and_slices(text, start, end, step):
    for overload, sequence in (("str", text), ("t", list(text))):
        agree(f"aten::slice.{overload}", lambda s, *bounds: s[slice(*bounds)], sequence, start, end, step)
        agree(f"aten::__getitem__.{overload}", operator.getitem, sequence, step)
        agree(f"aten::len.{overload}", len, sequence)
    agree("aten::__range_length", lambda *bounds: len(range(*bounds)), start or 0, end or 0, step)


@quick
@given(texts, parts, parts, bounds, bounds.filter(lambda end: end != -1))
def test_string_methods(text, part, other, n, end):
    def method(name, *arguments):
        agree(f"aten::{name}", getattr(str, name.removesuffix(".str")), text, *arguments)

    for name in ["lower", "upper", "swapcase", "capitalize", "title", "strip", "lstrip", "rstrip", "split.str"]:
        method(name)
    for kind in ["space", "alpha", "alnum", "digit", "lower", "upper", "title", "printable", "identifier"]:
        method(f"is{kind}")
    for name in ["find", "rfind", "index.str", "rindex", "count", "startswith", "endswith"]:
        method(name, part)
        method(name, part, n, end)
    for name in ["strip", "partition", "rpartition"]:
        method(name, part)
    for name in ["ljust", "rjust", "center"]:
        method(name, n + 4, part)
    method("split.str", part, n)
    method("split.str", None, n)
    method("rsplit", part, n)
    method("replace", part, other, n)
    method("splitlines", n > 0)
    method("join", [part, other, part])
    method("zfill", n + 4)
    method("expandtabs", n)


@quick
@given(st.text("01_.e+- naif", max_size=6))
def test_numbers_from_text(text):
    agree("aten::Int.str", int, text)
    if "e1" not in text and "e-1" not in text:
        agree("aten::Float.str", float, text)


def test_percent_formats():
    pattern, arguments = "%5d|%-4s|%.2f|%e|%c|%%|%03d|%+04s|% .3d", (3, "ab", 1.005, 12345.678, 955, 7, 1, -(2**40))
    assert call("aten::percentFormat", pattern, *arguments) == pattern % arguments
    with pytest.raises(modelrun.Error, match="not enough arguments"):
        call("aten::percentFormat", "%d %d", 1)


def test_types_records_and_tuples():
    assert call("prim::type_of", {"a": [1.0]}) == "Dict(str, float[])"
    assert [call("prim::has_type", (1, None), text) for text in ("(int, str?)", "(int, str)")] == [True, False]
    record = call("prim::RecordConstruct", "Pair", ["left", "right"], 1, "b")
    assert (record.left, record.right) == (1, "b")
    assert call("prim::TupleSetItem", (1, 2), -1, "x") == (1, "x")
    assert call("prim::TupleLength", (1, 2)) == 2
    assert call("prim::IfThenElse", False, 1, "b") == "b"
    assert call("aten::broadcast_shapes", [3, 1], [2, 1, 4]) == [2, 3, 4]
    assert_same(call("aten::_set_item.row", torch.zeros(2, 1), -1, 3), torch.tensor([[0.0], [3.0]]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [1, 2, 3]], r"Expected sequence of length 2 at dim 1 \(got 3\)"),
        ([[1], 2], "Expected a sequence at dim 1"),
        (["a"], "Input must be of ints, floats, or bools, got str"),
    ],
)
def test_lists_that_are_no_tensor(data, message):
    with pytest.raises(modelrun.Error, match=message):
        call("aten::tensor", data)


def test_seeded_initialisers(tmp_path):
    text = """graph(%self : test.Module, %seed : int):
      %none : NoneType = prim::Constant()
      %generator : Generator = aten::Generator(%none, %seed)
      %sizes : int[] = prim::Constant[value=[5]]()
      %low : float = prim::Constant[value=2.]()
      %high : float = prim::Constant[value=3.]()
      %a = aten::empty(%sizes)
      %b = aten::empty(%sizes)
      %a = aten::_no_grad_uniform_(%a, %low, %high, %generator)
      %b = aten::_no_grad_normal_(%b, %low, %high, %generator)
      %both = aten::add(%a, %b)
      return (%both)"""
    generator = torch.Generator().manual_seed(4)
    expected = torch.empty(5).uniform_(2, 3, generator=generator) + torch.empty(5).normal_(2, 3, generator=generator)
    for module in from_text({"forward(int seed) -> Tensor": text}, tmp_path):
        assert_same(module(4), expected)


def test_embedding_renorm_writes_its_weight(tmp_path):
    text = """graph(%self : test.Module, %weight, %rows):
      %norm : float = prim::Constant[value=1.]()
      %unused = aten::_no_grad_embedding_renorm_(%weight, %rows, %norm, %norm)
      %total = aten::sum(%weight)
      return (%total)"""
    for module in from_text({"forward(Tensor weight, Tensor rows) -> Tensor": text}, tmp_path):
        assert_same(module(torch.ones(2, 4), torch.tensor([1])), torch.tensor(5.0))


def test_function_values(tmp_path):
    functions = {
        "add(Scalar a, Scalar b) -> Scalar": """graph(%a : Scalar, %b : Scalar):
          %c : Scalar = aten::add(%a, %b)
          return (%c)""",
        "times(Tensor a, Tensor b) -> Tensor": "graph(%a, %b): %c = aten::mul(%a, %b) return (%c)",
        "forward(int[] items, Tensor x) -> Any": """graph(%self : test.Module, %items : int[], %x):
          %add : Function = prim::Constant[name="add"]()
          %times : Function = prim::Constant[name="times"]()
          %ten : int = prim::Constant[value=10]()
          %add_ten : Function = prim::partial(%add, %ten)
          %row = aten::__getitem__(%x, %ten)
          %times_row : Function = prim::partial(%times, %row)
          %a : int[] = prim::map(%add_ten, %items)
          %b : int = prim::reduce(%add, %items, %ten)
          %c = prim::map(%times_row, %x)
          %d = prim::reduce(%times, %x, %row)
          %e = prim::map_elements(%add_ten, %x)
          %f : float = prim::reduce_elements(%add, %x, %ten)
          %g : int = prim::CallFunction(%add_ten, %ten)
          %all : Any = prim::TupleConstruct(%a, %b, %c, %d, %e, %f, %g)
          return (%all)""",
    }
    x = torch.arange(22.0).reshape(11, 2) / 8
    expected = ([11, 12], 13, x * x[10], x.prod(0) * x[10], x + 10, float(x.sum()) + 10, 20)
    for module in from_text(functions, tmp_path):
        assert_same(module([1, 2], x), expected)


@pytest.mark.parametrize("call", ["prim::CallFunction(%again, %items)", "prim::map(%again, %nested)"])
def test_runaway_recursion_is_an_error(call, tmp_path):
    body = f"""%again : Function = prim::Constant[name="again"]()
      %nested : Any[] = prim::ListConstruct(%items)
      %result : Any = {call} # model.py:7:0
      return (%result)"""
    functions = {
        "again(Any items) -> Any": f"graph(%items : Any): {body}",
        "forward(Any items) -> Any": f"graph(%self : test.Module, %items : Any): {body}",
    }
    for module in from_text(functions, tmp_path):
        with pytest.raises(modelrun.Error, match=r"(?si)recursion.*model\.py"):
            module(1)


def test_every_schema_of_pytorch_is_understood():
    for schema in torch._C._jit_get_all_schemas():
        PackageBuilder().add_operator_schema(str(schema))
