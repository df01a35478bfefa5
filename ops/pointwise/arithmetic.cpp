// Pointwise arithmetic on two or three operands.

#include <cmath>
#include <numbers>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/pointwise/pointwise.h"

namespace modelrun {
namespace {

using Arguments = PointwiseArguments;

/// The `alpha` of add and sub, unless it is 1.
std::optional<Scalar> scale_of(const Arguments& in) {
  if (in.value(2).is_int() && in.value(2).to_int() == 1) return std::nullopt;
  const Scalar alpha = in.value(2).to_scalar();
  MODELRUN_CHECK(!alpha.is_bool() || in.dtype() == DType::Bool, "Boolean alpha only supported for Boolean results.");
  MODELRUN_CHECK(!in.is_whole() || !alpha.is_float(),
                 "For integral input tensors, argument alpha must not be a floating point number.");
  MODELRUN_CHECK(is_complex(in.dtype()) || !alpha.is_complex(),
                 "For non-complex input tensors, argument alpha must not be a complex number.");
  alpha.check_fits(in.dtype());
  return alpha;
}

Term add(Arguments& in) {
  const std::optional<Scalar> alpha = scale_of(in);
  return alpha ? apply(Math::MultiplyAdd, in[1], *alpha, in[0]) : in[0] + in[1];
}

template <size_t Minuend, size_t Subtrahend>
Term subtract(Arguments& in) {
  for (const Value* operand : {&in.value(0), &in.value(1)}) {
    MODELRUN_CHECK(operand->is_tensor() ? operand->to_tensor().dtype() != DType::Bool : !operand->is_bool(),
                   "Subtraction, the `-` operator, with a bool tensor is not supported. If you are trying to invert a "
                   "mask, use the `~` or `logical_not()` operator instead.");
  }
  const std::optional<Scalar> alpha = scale_of(in);
  if (!alpha) return in[Minuend] - in[Subtrahend];
  const Scalar negated = alpha->is_int() ? Scalar(-alpha->to_int()) : Scalar(-alpha->to_complex());
  return apply(Math::MultiplyAdd, in[Subtrahend], negated, in[Minuend]);
}

bool is_empty_tensor(const Value& value) { return value.is_tensor() && value.to_tensor().numel() == 0; }

/// A kernel cannot throw, so whole divisors are looked at beforehand.
void check_divisor(const Arguments& in) {
  if (!in.is_whole() || is_empty_tensor(in.value(0))) return;
  const Value& divisor = in.value(1);
  const bool nonzero = divisor.is_tensor()
                           ? op<"aten::all">(divisor.to_tensor().to(in.dtype())).item<bool>()
                           : (static_cast<uint64_t>(divisor.to_int()) << (64 - 8 * element_size(in.dtype()))) != 0;
  MODELRUN_CHECK(nonzero, "ZeroDivisionError");
}

template <Math Division>
Term divide(Arguments& in) {
  check_divisor(in);
  const bool gives_rest = Division == Math::Fmod || Division == Math::Remainder;
  return apply(Division, in[0], gives_rest ? in[1] : in.unrounded(1));
}

Term divide_and_round(Arguments& in) {
  if (in.value(2).is_none()) return divide<Math::Divide>(in);
  const std::string& mode = in.value(2).to_string();
  MODELRUN_CHECK(mode == "trunc" || mode == "floor",
                 "div expected rounding_mode to be one of None, 'trunc', or 'floor' but found '{}'", mode);
  MODELRUN_CHECK(in.dtype() != DType::Bool, "rounded division is not implemented for bool");
  return mode == "trunc" ? divide<Math::TruncDivide>(in) : divide<Math::FloorDivide>(in);
}

Term power(Arguments& in) {
  if (in.is_tensor(1) || in.value(1).is_complex()) return apply(Math::Power, in[0], in[1]);
  const double exponent = in.value(1).to_double();
  MODELRUN_CHECK(!in.is_whole() || exponent >= 0, "Integers to negative integer powers are not allowed.");
  const Term base = in[0];
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == -1) return 1 / base;
  if (exponent == -2) return 1 / (base * base);
  if (exponent == 0.5) return apply(Math::Sqrt, base);
  if (exponent == -0.5) return apply(Math::Rsqrt, base);
  return apply(Math::Power, base, in.is_whole() ? in.constant(in.value(1).to_scalar()) : in[1]);
}

template <Math Logarithm>
Term x_log_y(Arguments& in) {
  const Term x = in[0];
  const Term y = in[1];
  return apply(Math::Select, is_nan(y), y, apply(Math::Select, x, x * apply(Logarithm, y), Scalar(0)));
}

Term log_add_exp2(Arguments& in) {
  return apply(Math::LogAddExp, in[0] * std::numbers::ln2, in[1] * std::numbers::ln2) / std::numbers::ln2;
}

Term least_common_multiple(Arguments& in) {
  return apply(Math::Abs, apply(Math::TruncDivide, in[0], apply(Math::Gcd, in[0], in[1])) * in[1]);
}

template <Math Bitwise, Math Logical>
Term bitwise(Arguments& in) {
  return apply(in.dtype() == DType::Bool ? Logical : Bitwise, in[0], in[1]);
}

/// Neighbouring floats of one sign have neighbouring bits.
Tensor next_after(const Tensor& from, const Tensor& towards) {
  Tensor out = op<"aten::add.Tensor">(from, towards);  // For its dtype, sizes and strides.
  MODELRUN_CHECK(is_floating(out.dtype()), "nextafter is not implemented for {}", out.dtype());
  out.copy_(from);
  const Tensor goals = empty_like(out).copy_(towards);
  dispatch_floating(out.dtype(), [&]<class T>() {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
    const T* goal = goals.data<const T>();
    for (T& x : std::span(out.data<T>(), out.numel())) {
      const T target = *goal++;
      if (x == target || std::isnan(+target)) {
        x = target;
      } else if (!std::isnan(+x)) {
        const T start = x == 0 ? T(target < 0 ? -0.0F : 0.0F) : x;
        const bool grows = x == 0 || (x < target) == (x > 0);
        x = std::bit_cast<T>(static_cast<Bits>(std::bit_cast<Bits>(start) + (grows ? 1 : -1)));
      }
    }
  });
  return out;
}

void register_sums_and_products() {
  const std::initializer_list<std::string_view> with_alpha = {".Tensor(Tensor self, Tensor other, *, Scalar alpha=1)",
                                                              ".Scalar(Tensor self, Scalar other, Scalar alpha=1)"};
  register_pointwise({"add"}, with_alpha, {add, 0b11});
  register_pointwise({"sub", "subtract"}, with_alpha, {subtract<0, 1>, 0b11});
  register_pointwise({"rsub"}, with_alpha, {subtract<1, 0>, 0b11}, Forms::Functional);
  register_pointwise({"mul", "multiply"}, {kWithTensor, kWithScalar},
                     {[](Arguments& in) { return in[0] * in.unrounded(1); }, 0b11});

  constexpr std::string_view kTwoFactors = "(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)";
  register_pointwise({"addcmul"}, {kTwoFactors},
                     {.formula = [](Arguments& in) { return in[0] + in[3] * in[1] * in[2]; },
                      .operands = 0b111,
                      .accepts = kIntegersOrFloats | kComplexes});
  register_pointwise({"addcdiv"}, {kTwoFactors},
                     {.formula = [](Arguments& in) { return in[0] + in[3] * in[1] / in[2]; },
                      .operands = 0b111,
                      .accepts = kFloats | kComplexes});
  register_pointwise(
      {"lerp"}, {".Tensor(Tensor self, Tensor end, Tensor weight)", ".Scalar(Tensor self, Tensor end, Scalar weight)"},
      {applies<Math::Lerp>, 0b11, Promotion::None, ResultKind::Promoted, kFloats | kComplexes});
}

void register_divisions() {
  const auto rounding = [](PointwiseFormula formula) {
    return PointwiseRule{.formula = formula, .operands = 0b11, .accepts = kIntegersOrFloats};
  };
  register_pointwise({"div", "divide", "true_divide"}, {kWithTensor, kWithScalar},
                     {divide<Math::Divide>, 0b11, Promotion::Floating});
  register_pointwise({"div", "divide"},
                     {".Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)",
                      ".Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)"},
                     {divide_and_round, 0b11, Promotion::FloatingUnlessRounded});
  register_pointwise({"floor_divide"}, {kBinary, kWithScalar}, rounding(divide<Math::FloorDivide>), Forms::Functional);
  register_pointwise({"floor_divide"}, {kWithTensor, kWithScalar}, rounding(divide<Math::FloorDivide>), Forms::InPlace);
  register_pointwise({"fmod"}, {kWithTensor, kWithScalar}, rounding(divide<Math::Fmod>));
  register_pointwise({"remainder"}, {kWithTensor, kWithScalar}, rounding(divide<Math::Remainder>));
  register_pointwise({"remainder"}, {kScalarFirst}, rounding(divide<Math::Remainder>), Forms::Functional);
}

void register_powers_and_logarithms() {
  for (const auto& [name, promotion] : {std::pair{"pow", Promotion::Common}, {"float_power", Promotion::Double}}) {
    register_pointwise({name},
                       {".Tensor_Tensor(Tensor self, Tensor exponent)", ".Tensor_Scalar(Tensor self, Scalar exponent)",
                        ".Scalar(Scalar self, Tensor exponent)"},
                       {power, 0b11, promotion}, Forms::Functional);
    register_pointwise({name}, {".Tensor(Tensor self, Tensor exponent)", ".Scalar(Tensor self, Scalar exponent)"},
                       {power, 0b11, promotion}, Forms::InPlace);
  }
  const PointwiseRule ldexp{[](Arguments& in) { return in[0] * apply(Math::Power, in.constant(2), in[1]); }, 0b11,
                            Promotion::Floating};
  register_pointwise({"ldexp"}, {kWithTensor}, ldexp, Forms::Functional);
  register_pointwise({"ldexp"}, {kBinary}, ldexp, Forms::InPlace);

  const PointwiseRule xlogy{x_log_y<Math::Log>, 0b11, Promotion::Floating, ResultKind::Promoted, kFloats};
  register_pointwise({"xlogy"}, {kWithTensor, ".Scalar_Other(Tensor self, Scalar other)"}, xlogy);
  register_pointwise({"xlogy"}, {".Scalar_Self(Scalar self, Tensor other)"}, xlogy, Forms::Functional);
  register_pointwise({"special_xlogy"},
                     {kBinary, ".other_scalar(Tensor self, Scalar other)", ".self_scalar(Scalar self, Tensor other)"},
                     xlogy, Forms::Functional);
  register_pointwise({"special_xlog1py"},
                     {kBinary, ".other_scalar(Tensor self, Scalar other)", ".self_scalar(Scalar self, Tensor other)"},
                     {x_log_y<Math::Log1p>, 0b11, Promotion::Floating, ResultKind::Promoted, kFloats},
                     Forms::Functional);
  register_pointwise({"logaddexp"}, {kBinary},
                     {.formula = applies<Math::LogAddExp>, .operands = 0b11, .accepts = kFloats}, Forms::Functional);
  register_pointwise({"logaddexp2"}, {kBinary}, {.formula = log_add_exp2, .operands = 0b11, .accepts = kFloats},
                     Forms::Functional);
}

void register_bit_operators() {
  const auto on = [](int kinds, PointwiseFormula formula) {
    return PointwiseRule{.formula = formula, .operands = 0b11, .accepts = kinds};
  };
  const auto register_logic = [&](std::string_view name, std::string_view python_name, PointwiseFormula formula) {
    register_pointwise({name, python_name}, {kWithTensor, kWithScalar}, on(kBools | kIntegers, formula));
    register_pointwise({name}, {kScalarFirst}, on(kBools | kIntegers, formula), Forms::Functional);
  };
  register_logic("bitwise_and", "__and__", bitwise<Math::BitwiseAnd, Math::LogicalAnd>);
  register_logic("bitwise_or", "__or__", bitwise<Math::BitwiseOr, Math::LogicalOr>);
  register_logic("bitwise_xor", "__xor__", bitwise<Math::BitwiseXor, Math::LogicalXor>);

  const auto register_shift = [&](std::string_view name, std::string_view python_name, PointwiseFormula formula) {
    register_pointwise({name}, {kWithTensor, ".Tensor_Scalar(Tensor self, Scalar other)"}, on(kIntegers, formula));
    register_pointwise({name}, {kScalarFirst}, on(kIntegers, formula), Forms::Functional);
    register_pointwise({python_name}, {kWithTensor, kWithScalar}, on(kIntegers, formula));
  };
  register_shift("bitwise_left_shift", "__lshift__", applies<Math::ShiftLeft>);
  register_shift("bitwise_right_shift", "__rshift__", applies<Math::ShiftRight>);

  register_pointwise({"bitwise_not"}, {kUnary},
                     {.formula =
                          [](Arguments& in) {
                            return in.dtype() == DType::Bool ? 1 - in[0] : apply(Math::BitwiseXor, in[0], Scalar(-1));
                          },
                      .accepts = kBools | kIntegers});
  register_pointwise({"gcd"}, {kBinary}, on(kIntegers, applies<Math::Gcd>));
  register_pointwise({"lcm"}, {kBinary}, on(kIntegers, least_common_multiple));
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_sums_and_products();
  register_divisions();
  register_powers_and_logarithms();
  register_bit_operators();

  register_pointwise({"atan2", "arctan2"}, {kBinary}, {applies<Math::Atan2>, 0b11, Promotion::Floating});
  // The one `out` form in Core ATen. The converter rewrites the others.
  register_op(
      "aten::atan2.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)",
      [](const Tensor& self, const Tensor& other, const Tensor& out) {
        const Tensor angles = op<"aten::atan2">(self, other);
        MODELRUN_CHECK(is_floating(out.dtype()), "result type {} can't be cast to the desired output type {}",
                       angles.dtype(), out.dtype());
        if (out.sizes() != angles.sizes()) invoke<"aten::resize_">(out, angles.sizes());
        return out.copy_(angles);
      },
      kAnyDevice);
  register_op("aten::nextafter(Tensor self, Tensor other) -> Tensor", next_after);
  register_pointwise({"hypot"}, {kBinary}, {.formula = applies<Math::Hypot>, .operands = 0b11, .accepts = kFloats});
  register_pointwise({"copysign"}, {kWithTensor, kWithScalar}, {applies<Math::CopySign>, 0b11, Promotion::Floating});
  register_pointwise({"heaviside"}, {"(Tensor self, Tensor values)"},
                     {applies<Math::Heaviside>, 0b11, Promotion::None});
}

}  // namespace modelrun
