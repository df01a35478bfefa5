// Pointwise mathematics on one operand, and the operators that take complex numbers apart and together.

#include <cmath>
#include <numbers>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/conjugate_views.h"
#include "ops/pointwise/pointwise.h"

namespace modelrun {
namespace {

using Arguments = PointwiseArguments;

template <Math Rounding>
Term round_to_whole(Arguments& in) {
  return in.is_whole() ? in[0] : apply(Rounding, in[0]);
}

Term round_to_decimals(Arguments& in) {
  const auto decimals = static_cast<double>(in.value(1).to_int());
  if (decimals == 0) return round_to_whole<Math::Round>(in);
  MODELRUN_CHECK(!in.is_whole(), "rounding to decimals is not implemented for {}", in.dtype());
  const Term scale = in.constant(std::pow(10.0, std::abs(decimals)));
  return decimals > 0 ? apply(Math::Round, in[0] * scale) / scale : apply(Math::Round, in[0] / scale) * scale;
}

Term unit_direction(Arguments& in) {
  if (!is_complex(in.dtype())) return apply(Math::Sign, in[0]);
  return apply(Math::Select, in[0], in[0] / apply(Math::Abs, in[0]), Scalar(0));
}

Term sinc(Arguments& in) {
  const Term angle = in[0] * std::numbers::pi;
  return apply(Math::Select, in[0], apply(Math::Sin, angle) / angle, Scalar(1));
}

Term convert_angle(Arguments& in, double factor) {
  MODELRUN_CHECK(!is_complex(in.dtype()), "a complex number is not an angle");
  return in[0] * factor;
}

Term logit(Arguments& in) {
  Term p = in[0];
  if (const double margin = in.is_none(1) ? -1 : in.value(1).to_double(); margin >= 0) {
    // The lower bound wins when the two cross.
    const Term low = in.constant(margin);
    p = apply(Math::Select, apply(Math::Less, p, low), low, apply(Math::Minimum, p, 1 - low));
  }
  return apply(Math::Log, p / (1 - p));
}

Term normal_distribution(Arguments& in) { return (apply(Math::Erf, in[0] / std::numbers::sqrt2) + 1) * 0.5; }

Term entropy(Arguments& in) {
  const Term p = in[0];
  const Term inside = apply(Math::Select, p, apply(Math::Negate, p) * apply(Math::Log, p), Scalar(0));
  return apply(Math::Select, apply(Math::Less, p, Scalar(0)), Scalar(-INFINITY), inside);
}

Term polar(Arguments& in) {
  return apply(Math::MakeComplex, in[0] * apply(Math::Cos, in[1]), in[0] * apply(Math::Sin, in[1]));
}

Term conjugate(Arguments& in) { return is_complex(in.dtype()) ? apply(Math::Conjugate, in[0]) : in[0]; }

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
  register_floating({"sqrt"}, applies<Math::Sqrt>);
  register_floating({"rsqrt"}, applies<Math::Rsqrt>);
  register_floating({"reciprocal"}, [](Arguments& in) { return 1 / in[0]; });
  register_floating({"exp"}, applies<Math::Exp>);
  register_floating({"exp2"}, applies<Math::Exp2>, "special_exp2");
  register_floating({"expm1"}, applies<Math::Expm1>, "special_expm1");
  register_floating({"log"}, applies<Math::Log>);
  register_floating({"log2"}, applies<Math::Log2>);
  register_floating({"log10"}, applies<Math::Log10>);
  register_floating({"log1p"}, applies<Math::Log1p>, "special_log1p");
  register_floating({"sin"}, applies<Math::Sin>);
  register_floating({"cos"}, applies<Math::Cos>);
  register_floating({"tan"}, applies<Math::Tan>);
  register_floating({"asin", "arcsin"}, applies<Math::Asin>);
  register_floating({"acos", "arccos"}, applies<Math::Acos>);
  register_floating({"atan", "arctan"}, applies<Math::Atan>);
  register_floating({"sinh"}, applies<Math::Sinh>);
  register_floating({"cosh"}, applies<Math::Cosh>);
  register_floating({"tanh"}, applies<Math::Tanh>);
  register_floating({"asinh", "arcsinh"}, applies<Math::Asinh>);
  register_floating({"acosh", "arccosh"}, applies<Math::Acosh>);
  register_floating({"atanh", "arctanh"}, applies<Math::Atanh>);
  register_floating({"sinc"}, sinc, "special_sinc");
  register_floating({"deg2rad"}, [](Arguments& in) { return convert_angle(in, std::numbers::pi / 180); });
  register_floating({"rad2deg"}, [](Arguments& in) { return convert_angle(in, 180 / std::numbers::pi); });
  register_floating({"sigmoid"}, applies<Math::Sigmoid>, "special_expit");
  register_floating({"erf"}, applies<Math::Erf>, "special_erf");
  register_floating({"erfc"}, applies<Math::Erfc>, "special_erfc");
  register_floating({"erfinv"}, applies<Math::Erfinv>, "special_erfinv");
  register_floating({"lgamma"}, applies<Math::LogGamma>, "special_gammaln");
  register_floating({"digamma"}, applies<Math::Digamma>, "special_digamma");
  register_floating({"i0"}, applies<Math::BesselI0>, "special_i0");
  const std::pair<std::string_view, PointwiseFormula> specials[] = {
      {"special_erfcx", applies<Math::ScaledErfc>},
      {"special_log_ndtr", applies<Math::LogNormalCdf>},
      {"special_ndtri", applies<Math::NormalQuantile>},
      {"special_i1", applies<Math::BesselI1>},
      {"special_i0e", applies<Math::BesselI0e>},
      {"special_i1e", applies<Math::BesselI1e>},
      {"special_modified_bessel_i0", applies<Math::BesselI0>},
      {"special_modified_bessel_i1", applies<Math::BesselI1>}};
  for (const auto& [name, formula] : specials) {
    register_pointwise({name}, {kUnary}, {.formula = formula, .promotion = Promotion::Floating, .accepts = kFloats},
                       Forms::Functional);
  }

  const PointwiseRule log_odds{.formula = logit, .promotion = Promotion::Floating, .accepts = kFloats};
  register_pointwise({"logit"}, {"(Tensor self, float? eps=None)"}, log_odds);
  register_pointwise({"special_logit"}, {"(Tensor self, float? eps=None)"}, log_odds, Forms::Functional);
  register_floating({}, applies<Math::Digamma>, "special_psi");
  register_floating({}, normal_distribution, "special_ndtr");
  register_floating({}, entropy, "special_entr");
}

void register_signs_and_rounding() {
  constexpr int kNotBools = kIntegersOrFloats | kComplexes;
  register_pointwise({"abs", "absolute"}, {kUnary},
                     {.formula = applies<Math::Abs>, .result = ResultKind::Real, .accepts = kNotBools});
  register_pointwise({"neg", "negative"}, {kUnary}, {.formula = applies<Math::Negate>, .accepts = kNotBools});
  register_pointwise({"sign"}, {kUnary}, {.formula = applies<Math::Sign>, .accepts = kNonComplex});
  register_pointwise({"sgn"}, {kUnary}, {unit_direction});
  register_pointwise({"square"}, {kUnary},
                     {.formula = [](Arguments& in) { return in[0] * in[0]; }, .promotion = Promotion::BoolToInteger});
  register_pointwise({"floor"}, {kUnary}, {.formula = round_to_whole<Math::Floor>, .accepts = kIntegersOrFloats});
  register_pointwise({"ceil"}, {kUnary}, {.formula = round_to_whole<Math::Ceil>, .accepts = kIntegersOrFloats});
  register_pointwise({"trunc", "fix"}, {kUnary},
                     {.formula = round_to_whole<Math::Trunc>, .accepts = kIntegersOrFloats});
  register_pointwise({"round"}, {kUnary}, {.formula = round_to_whole<Math::Round>, .accepts = kIntegersOrFloats});
  register_pointwise({"round"}, {".decimals(Tensor self, *, int decimals)"},
                     {.formula = round_to_decimals, .accepts = kIntegersOrFloats});
  register_pointwise({"special_round"}, {"(Tensor self, *, int decimals=0)"},
                     {.formula = round_to_decimals, .accepts = kIntegersOrFloats}, Forms::Functional);
  register_pointwise({"frac"}, {kUnary},
                     {.formula = [](Arguments& in) { return in[0] - apply(Math::Trunc, in[0]); }, .accepts = kFloats});
  register_op("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", split_exponent);
  register_op(
      "aten::positive(Tensor(a) self) -> Tensor(a)",
      [](const Tensor& x) {
        MODELRUN_CHECK(x.dtype() != DType::Bool, "The `+` operator, on a bool tensor is not supported.");
        return x;
      },
      kAnyDevice);
}

void register_complex() {
  register_pointwise({"angle"}, {kUnary}, {applies<Math::Angle>, 0b1, Promotion::Floating, ResultKind::Real},
                     Forms::Functional);
  register_pointwise({"complex"}, {"(Tensor real, Tensor imag)"},
                     {applies<Math::MakeComplex>, 0b11, Promotion::Complex}, Forms::Functional);
  register_pointwise({"polar"}, {"(Tensor abs, Tensor angle)"}, {polar, 0b11, Promotion::Complex}, Forms::Functional);
  register_pointwise({"_conj_physical"}, {kUnary}, {conjugate}, Forms::Functional);
  register_pointwise({"conj_physical"}, {kUnary}, {conjugate}, Forms::InPlace);

  static constexpr auto kConjugated = [](const Tensor& x) {
    return is_complex(x.dtype()) ? map_elements(Math::Conjugate, x, x.dtype()) : x;
  };
  const Kernel view = [](const Tensor& x) { return is_complex(x.dtype()) ? as_conjugate_view(kConjugated(x), x) : x; };
  register_op("aten::conj(Tensor(a) self) -> Tensor(a)", view, kAnyDevice);
  register_op("aten::_conj(Tensor(a) self) -> Tensor(a)", view, kAnyDevice);
  register_op("aten::conj_physical(Tensor self) -> Tensor", kConjugated, {.may_alias = true, .any_device = true});
  register_op("aten::resolve_conj(Tensor(a) self) -> Tensor(a)", resolve_conjugate, kAnyDevice);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_transcendental();
  register_signs_and_rounding();
  register_complex();
}

}  // namespace modelrun
