// Pointwise operators that compare, test or choose.

#include <limits>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/fill_value.h"
#include "ops/pointwise/pointwise.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

using Arguments = PointwiseArguments;

template <Math Comparison>
Term reversed(Arguments& in) {
  return apply(Comparison, in[1], in[0]);
}

Term sign_bit(Arguments& in) {
  const Term sign = in.is_whole() ? in[0] : apply(Math::CopySign, in.constant(1), in[0]);
  return apply(Math::Less, sign, Scalar(0));
}

template <int Sign>
Term is_infinity(Arguments& in) {
  if (in.is_whole()) return in.constant(false);
  return apply(Math::Equal, in[0], Scalar(Sign * std::numeric_limits<double>::infinity()));
}

template <Math Bound>
Term clamp_one_side(Arguments& in) {
  return apply(Bound, in[0], in.fitting(1));
}

Term clamp(Arguments& in) {
  MODELRUN_CHECK(!in.is_none(1) || !in.is_none(2), "torch.clamp: At least one of 'min' or 'max' must not be None");
  if (in.is_none(1)) return apply(Math::Minimum, in[0], in.fitting(2));
  if (in.is_none(2)) return apply(Math::Maximum, in[0], in.fitting(1));
  return apply(Math::Clamp, in[0], in.fitting(1), in.fitting(2));
}

Term where(Arguments& in) {
  const DType condition = in.value(0).to_tensor().dtype();
  MODELRUN_CHECK(condition == DType::Bool || condition == DType::UInt8,
                 "where expected condition to be a boolean tensor, but got a tensor with dtype {}", condition);
  return apply(Math::Select, in[0], in.fitting(1), in.fitting(2));
}

Term masked_fill(Arguments& in) {
  const DType mask = in.value(1).to_tensor().dtype();
  MODELRUN_CHECK(mask == DType::Bool, "masked_fill_ only supports boolean masks, but got mask with dtype {}", mask);
  if (in.is_tensor(2)) {
    const int64_t rank = in.value(2).to_tensor().dim();
    MODELRUN_CHECK(rank == 0,
                   "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with {} dimension(s).",
                   rank);
    if (const Tensor& value = in.value(2).to_tensor(); value.dtype() != in.dtype()) {
      return apply(Math::Select, in[1], fill_value(value.item(), in.dtype()), in[0]);
    }
  }
  return apply(Math::Select, in[1], in.fitting(2), in[0]);
}

double largest_finite(DType dtype) {
  if (dtype == DType::Float16) return 0x1.ffcp15;
  if (dtype == DType::BFloat16) return 0x1.fep127;
  return dtype == DType::Float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

Term nan_to_num(Arguments& in) {
  if (in.is_whole()) return in[0];
  const auto given_or = [&](size_t index, double fallback) {
    return in.is_none(index) ? in.constant(fallback) : in[index];
  };
  const double largest = largest_finite(in.dtype());
  return apply(Math::NanToNumber, in[0], given_or(1, 0), given_or(2, largest), given_or(3, -largest));
}

Tensor is_close(const Tensor& a, const Tensor& b, double relative, double absolute, bool equal_nan) {
  MODELRUN_CHECK(a.dtype() == b.dtype(), "{} did not match {}", a.dtype(), b.dtype());
  MODELRUN_CHECK(relative >= 0, "rtol must be greater than or equal to zero, but got {}", relative);
  MODELRUN_CHECK(absolute >= 0, "atol must be greater than or equal to zero, but got {}", absolute);
  Tensor equal = op<"aten::eq.Tensor">(a, b);
  if (equal_nan)
    equal = op<"aten::logical_or">(equal, op<"aten::logical_and">(op<"aten::isnan">(a), op<"aten::isnan">(b)));
  if (relative == 0 && absolute == 0) return equal;

  const DType dtype = at_least_floating(a.dtype());
  const Tensor error = op<"aten::abs">(op<"aten::sub.Tensor">(a.to(dtype), b.to(dtype)));
  const Tensor allowed =
      op<"aten::add.Scalar">(op<"aten::abs">(op<"aten::mul.Scalar">(b.to(dtype), relative)), absolute);
  const Tensor near = op<"aten::logical_and">(op<"aten::isfinite">(error), op<"aten::le.Tensor">(error, allowed));
  return op<"aten::logical_or">(equal, near);
}

void register_predicates() {
  const auto predicate = [](PointwiseFormula formula, uint8_t operands, int accepts = kAnyKind) {
    return PointwiseRule{.formula = formula, .operands = operands, .result = ResultKind::Bool, .accepts = accepts};
  };
  const auto compare = [&](std::initializer_list<std::string_view> names, PointwiseFormula formula, int accepts) {
    register_pointwise(names, {kWithTensor, kWithScalar}, predicate(formula, 0b11, accepts));
  };
  compare({"eq"}, applies<Math::Equal>, kAnyKind);
  compare({"ne", "not_equal"}, applies<Math::NotEqual>, kAnyKind);
  compare({"lt", "less"}, applies<Math::Less>, kNonComplex);
  compare({"le", "less_equal"}, applies<Math::LessEqual>, kNonComplex);
  compare({"gt", "greater"}, reversed<Math::Less>, kNonComplex);
  compare({"ge", "greater_equal"}, reversed<Math::LessEqual>, kNonComplex);

  register_pointwise({"logical_and"}, {kBinary}, predicate(applies<Math::LogicalAnd>, 0b11));
  register_pointwise({"logical_or"}, {kBinary}, predicate(applies<Math::LogicalOr>, 0b11));
  register_pointwise({"logical_xor"}, {kBinary}, predicate(applies<Math::LogicalXor>, 0b11));
  register_pointwise({"logical_not"}, {kUnary},
                     predicate([](Arguments& in) { return apply(Math::Equal, in[0], Scalar(0)); }, 0b1));

  const auto test = [&](std::string_view name, PointwiseFormula formula, int accepts = kAnyKind) {
    register_pointwise({name}, {kUnary}, predicate(formula, 0b1, accepts), Forms::Functional);
  };
  test("isnan", [](Arguments& in) { return is_nan(in[0]); });
  test("isinf", applies<Math::IsInfinite>);
  test("isfinite", applies<Math::IsFinite>);
  test("isposinf", is_infinity<1>, kNonComplex);
  test("isneginf", is_infinity<-1>, kNonComplex);
  test("signbit", sign_bit, kNonComplex);
}

void register_choices() {
  const auto ordered = [](PointwiseFormula formula, uint8_t operands) {
    return PointwiseRule{.formula = formula, .operands = operands, .accepts = kNonComplex};
  };
  constexpr std::string_view kOther = ".other(Tensor self, Tensor other)";
  register_pointwise({"maximum"}, {kBinary}, ordered(applies<Math::Maximum>, 0b11), Forms::Functional);
  register_pointwise({"minimum"}, {kBinary}, ordered(applies<Math::Minimum>, 0b11), Forms::Functional);
  register_pointwise({"max"}, {kOther}, ordered(applies<Math::Maximum>, 0b11), Forms::Functional);
  register_pointwise({"min"}, {kOther}, ordered(applies<Math::Minimum>, 0b11), Forms::Functional);
  register_pointwise({"fmax"}, {kBinary}, ordered(applies<Math::MaximumNumber>, 0b11), Forms::Functional);
  register_pointwise({"fmin"}, {kBinary}, ordered(applies<Math::MinimumNumber>, 0b11), Forms::Functional);
  register_pointwise(
      {"clamp", "clip"},
      {"(Tensor self, Scalar? min=None, Scalar? max=None)", ".Tensor(Tensor self, Tensor? min=None, Tensor? max=None)"},
      ordered(clamp, 0b111));
  register_pointwise({"clamp_min"}, {"(Tensor self, Scalar min)", ".Tensor(Tensor self, Tensor min)"},
                     ordered(clamp_one_side<Math::Maximum>, 0b11));
  register_pointwise({"clamp_max"}, {"(Tensor self, Scalar max)", ".Tensor(Tensor self, Tensor max)"},
                     ordered(clamp_one_side<Math::Minimum>, 0b11));
  register_pointwise({"nan_to_num"}, {"(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)"},
                     ordered(nan_to_num, 0b1));

  register_pointwise({"where"},
                     {".self(Tensor condition, Tensor self, Tensor other)",
                      ".ScalarOther(Tensor condition, Tensor self, Scalar other)",
                      ".ScalarSelf(Tensor condition, Scalar self, Tensor other)",
                      ".Scalar(Tensor condition, Scalar self, Scalar other)"},
                     {where, 0b110}, Forms::Functional);
  register_pointwise(
      {"masked_fill"},
      {".Scalar(Tensor self, Tensor mask, Scalar value)", ".Tensor(Tensor self, Tensor mask, Tensor value)"},
      {.formula = masked_fill, .contiguous_result = true});
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_predicates();
  register_choices();

  register_op(
      "aten::isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> Tensor",
      is_close, kAnyDevice);
  register_op(
      "aten::allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> bool",
      [](const Tensor& a, const Tensor& b, double relative, double absolute, bool equal_nan) {
        return op<"aten::all">(is_close(a, b, relative, absolute, equal_nan)).item<bool>();
      },
      kAnyDevice);
  register_op(
      "aten::equal(Tensor self, Tensor other) -> bool",
      [](const Tensor& a, const Tensor& b) {
        return a.sizes() == b.sizes() && op<"aten::all">(op<"aten::eq.Tensor">(a, b)).item<bool>();
      },
      kAnyDevice);
  register_op(
      "aten::isreal(Tensor self) -> Tensor",
      [](const Tensor& x) {
        if (is_complex(x.dtype())) return op<"aten::eq.Scalar">(op<"aten::imag">(x), 0);
        return Tensor(empty_like(x, DType::Bool).fill_(true));
      },
      kAnyDevice);
}

}  // namespace modelrun
