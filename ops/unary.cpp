// Pointwise mathematics on one operand, and the operators that take complex numbers apart and together.

#include <cmath>
#include <numbers>

#include "core/builtin.h"
#include "core/check.h"
#include "ops/pointwise.h"

namespace modelrun {
namespace {

using Arguments = PointwiseArguments;

template <Function Rounding>
Term round_to_whole(Arguments& in) {
  return in.is_whole() ? in[0] : apply(Rounding, in[0]);
}

Term round_to_decimals(Arguments& in) {
  const auto decimals = static_cast<double>(in.value(1).to_int());
  if (decimals == 0) return round_to_whole<Function::Round>(in);
  MODELRUN_CHECK(!in.is_whole(), "rounding to decimals is not implemented for {}", in.dtype());
  const Term scale = in.constant(std::pow(10.0, std::abs(decimals)));
  return decimals > 0 ? apply(Function::Round, in[0] * scale) / scale : apply(Function::Round, in[0] / scale) * scale;
}

Term unit_direction(Arguments& in) {
  if (!is_complex(in.dtype())) return apply(Function::Sign, in[0]);
  return apply(Function::Select, in[0], in[0] / apply(Function::Abs, in[0]), Scalar(0));
}

Term sinc(Arguments& in) {
  const Term angle = in[0] * std::numbers::pi;
  return apply(Function::Select, in[0], apply(Function::Sin, angle) / angle, Scalar(1));
}

Term logit(Arguments& in) {
  Term p = in[0];
  if (const double margin = in.is_none(1) ? -1 : in.value(1).to_double(); margin >= 0) {
    // The lower bound wins when the two cross.
    const Term low = in.constant(margin);
    p = apply(Function::Select, apply(Function::Less, p, low), low, apply(Function::Minimum, p, 1 - low));
  }
  return apply(Function::Log, p / (1 - p));
}

Term polar(Arguments& in) {
  return apply(Function::MakeComplex, in[0] * apply(Function::Cos, in[1]), in[0] * apply(Function::Sin, in[1]));
}

Term conjugate(Arguments& in) { return is_complex(in.dtype()) ? apply(Function::Conjugate, in[0]) : in[0]; }

std::tuple<Tensor, Tensor> split_exponent(const Tensor& x) {
  MODELRUN_CHECK(is_floating(x.dtype()), "torch.frexp() only supports floating-point dtypes");
  const Tensor mantissa = empty_like(x, DType::Float64).copy_(x);
  const Tensor exponent = empty_like(x, DType::Int32);
  auto* fractions = mantissa.data<double>();
  auto* powers = exponent.data<int32_t>();
  for (int64_t i = 0; i < x.numel(); ++i) fractions[i] = std::frexp(fractions[i], &powers[i]);
  return {mantissa.to(x.dtype()), exponent};
}

/// Functions whose results are floating whatever they are given. `special` is their name in torch.special.
void register_floating(std::initializer_list<std::string_view> names, PointwiseFormula formula,
                       std::string_view special = {}) {
  const PointwiseRule rule{.formula = formula, .promotion = Promotion::Floating};
  register_pointwise(names, {kUnary}, rule);
  if (!special.empty()) register_pointwise({special}, {kUnary}, rule, Forms::Functional);
}

void register_transcendental() {
  register_floating({"sqrt"}, applies<Function::Sqrt>);
  register_floating({"rsqrt"}, applies<Function::Rsqrt>);
  register_floating({"reciprocal"}, [](Arguments& in) { return 1 / in[0]; });
  register_floating({"exp"}, applies<Function::Exp>);
  register_floating({"exp2"}, [](Arguments& in) { return apply(Function::Power, in.constant(2), in[0]); }, "special_exp2");
  register_floating({"expm1"}, applies<Function::Expm1>, "special_expm1");
  register_floating({"log"}, applies<Function::Log>);
  register_floating({"log2"}, applies<Function::Log2>);
  register_floating({"log10"}, applies<Function::Log10>);
  register_floating({"log1p"}, applies<Function::Log1p>, "special_log1p");
  register_floating({"sin"}, applies<Function::Sin>);
  register_floating({"cos"}, applies<Function::Cos>);
  register_floating({"tan"}, applies<Function::Tan>);
  register_floating({"asin", "arcsin"}, applies<Function::Asin>);
  register_floating({"acos", "arccos"}, applies<Function::Acos>);
  register_floating({"atan", "arctan"}, applies<Function::Atan>);
  register_floating({"sinh"}, applies<Function::Sinh>);
  register_floating({"cosh"}, applies<Function::Cosh>);
  register_floating({"tanh"}, applies<Function::Tanh>);
  register_floating({"asinh", "arcsinh"}, applies<Function::Asinh>);
  register_floating({"acosh", "arccosh"}, applies<Function::Acosh>);
  register_floating({"atanh", "arctanh"}, applies<Function::Atanh>);
  register_floating({"sinc"}, sinc, "special_sinc");
  register_floating({"deg2rad"}, [](Arguments& in) { return in[0] * (std::numbers::pi / 180); });
  register_floating({"rad2deg"}, [](Arguments& in) { return in[0] * (180 / std::numbers::pi); });
  register_floating({"sigmoid"}, applies<Function::Sigmoid>, "special_expit");
  register_floating({"erf"}, applies<Function::Erf>, "special_erf");
  register_floating({"erfc"}, applies<Function::Erfc>, "special_erfc");
  register_floating({"erfinv"}, applies<Function::Erfinv>, "special_erfinv");
  register_floating({"lgamma"}, applies<Function::LogGamma>, "special_gammaln");
  register_floating({"digamma"}, applies<Function::Digamma>, "special_digamma");
  register_floating({"i0"}, applies<Function::BesselI0>, "special_i0");
  register_pointwise({"logit"}, {"(Tensor self, float? eps=None)"},
                     {.formula = logit, .promotion = Promotion::Floating, .accepts = kFloats});
}

void register_signs_and_rounding() {
  constexpr int kNotBools = kIntegersOrFloats | kComplexes;
  register_pointwise({"abs", "absolute"}, {kUnary},
                     {.formula = applies<Function::Abs>, .result = ResultKind::Real, .accepts = kNotBools});
  register_pointwise({"neg", "negative"}, {kUnary}, {.formula = applies<Function::Negate>, .accepts = kNotBools});
  register_pointwise({"sign"}, {kUnary}, {.formula = applies<Function::Sign>, .accepts = kNonComplex});
  register_pointwise({"sgn"}, {kUnary}, {unit_direction});
  register_pointwise({"square"}, {kUnary},
                     {.formula = [](Arguments& in) { return in[0] * in[0]; }, .promotion = Promotion::BoolToInteger});
  register_pointwise({"floor"}, {kUnary}, {.formula = round_to_whole<Function::Floor>, .accepts = kIntegersOrFloats});
  register_pointwise({"ceil"}, {kUnary}, {.formula = round_to_whole<Function::Ceil>, .accepts = kIntegersOrFloats});
  register_pointwise({"trunc", "fix"}, {kUnary}, {.formula = round_to_whole<Function::Trunc>, .accepts = kIntegersOrFloats});
  register_pointwise({"round"}, {kUnary}, {.formula = round_to_whole<Function::Round>, .accepts = kIntegersOrFloats});
  register_pointwise({"round"}, {".decimals(Tensor self, *, int decimals)"},
                     {.formula = round_to_decimals, .accepts = kIntegersOrFloats});
  register_pointwise({"frac"}, {kUnary},
                     {.formula = [](Arguments& in) { return in[0] - apply(Function::Trunc, in[0]); }, .accepts = kFloats});
  register_op("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", split_exponent);
  register_op("aten::positive(Tensor(a) self) -> Tensor(a)",
              [](const Tensor& x) {
                MODELRUN_CHECK(x.dtype() != DType::Bool, "The `+` operator, on a bool tensor is not supported.");
                return x;
              },
              {.any_device = true});
}

void register_complex() {
  register_pointwise({"angle"}, {kUnary}, {applies<Function::Angle>, 0b1, Promotion::Floating, ResultKind::Real},
                     Forms::Functional);
  register_pointwise({"complex"}, {"(Tensor real, Tensor imag)"}, {applies<Function::MakeComplex>, 0b11, Promotion::Complex},
                     Forms::Functional);
  register_pointwise({"polar"}, {"(Tensor abs, Tensor angle)"}, {polar, 0b11, Promotion::Complex}, Forms::Functional);
  register_pointwise({"_conj_physical"}, {kUnary}, {conjugate}, Forms::Functional);
  register_pointwise({"conj_physical"}, {kUnary}, {conjugate}, Forms::InPlace);

  // PyTorch's conj() is a view with a flag. Tensors here have no such flag, so it is a copy and resolving does nothing.
  const Kernel conjugated = [](const Tensor& x) {
    return is_complex(x.dtype()) ? map_elements(Function::Conjugate, x, x.dtype()) : x;
  };
  register_op("aten::conj(Tensor(a) self) -> Tensor(a)", conjugated, {.any_device = true});
  register_op("aten::_conj(Tensor(a) self) -> Tensor(a)", conjugated, {.any_device = true});
  register_op("aten::conj_physical(Tensor self) -> Tensor", conjugated, {.may_alias = true, .any_device = true});
  const Kernel unchanged = [](const Tensor& x) { return x; };
  register_op("aten::resolve_conj(Tensor(a) self) -> Tensor(a)", unchanged, {.any_device = true});
  register_op("aten::resolve_neg(Tensor(a) self) -> Tensor(a)", unchanged, {.any_device = true});
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_transcendental();
  register_signs_and_rounding();
  register_complex();
}

}  // namespace modelrun
