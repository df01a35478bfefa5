// Gradients of pointwise operators with several operands.

#include <numbers>

#include "ops/gradients/pointwise.h"

namespace modelrun::autograd {
namespace {

using P = const Point&;

Lazy power_of(const Lazy& base, const Lazy& exponent) { return lazy<"aten::pow.Tensor_Tensor">(base, exponent); }

/// The dividend is read only for the divisor's gradient.
uint64_t saves_for_division(Call /*call*/, uint64_t wanted) { return (wanted & bit(1)) != 0 ? ~kResults : bit(1); }

Lazy divide(P p) {
  if (p.op.schema().arguments.size() > 2 && !p[2].is_none()) return zero_slope(p);
  return p.index == 0 ? p.g / p[1] : p.g * -(p[0] / p[1] / p[1]);
}

Lazy power(P p) {
  const Lazy base = p[0];
  const Lazy exponent = p[1];
  if (p.index == 1) {
    const Lazy slope = power_of(base, exponent) * lazy<"aten::log">(base);
    const Lazy is_flat = lazy<"aten::logical_and">(is_equal(base, 0.0), is_at_least(lazy<"aten::real">(exponent), 0.0));
    return p.g * except_where(is_flat, slope);
  }
  if (!exponent.is_tensor() && exponent.value().to_complex() == 0.0) return zero_slope(p);
  const Lazy gradient = p.g * (exponent * power_of(base, exponent - 1.0));
  return exponent.is_tensor() ? except_where(is_equal(exponent, 0.0), gradient) : gradient;
}

/// An operand that loses gets nothing, and a tie is shared.
template <bool IsMaximum>
Lazy extremum(P p) {
  const Lazy own = p[p.index];
  const Lazy other = p[1 - p.index];
  return except_where(IsMaximum ? is_above(other, own) : is_above(own, other),
                      choose(is_equal(own, other), p.g / 2.0, p.g));
}

/// The first operand wins a tie, and against NaN.
template <bool IsMaximum>
Lazy extremum_of_numbers(P p) {
  const Lazy first_wins = lazy<"aten::logical_or">(IsMaximum ? is_at_least(p[0], p[1]) : is_at_least(p[1], p[0]),
                                                   lazy<"aten::isnan">(p[1]));
  return p.index == 0 ? only_where(first_wins, p.g) : except_where(first_wins, p.g);
}

/// Either bound may be None. Where they cross, the upper one wins.
Lazy clamp(P p, const Lazy& lower, const Lazy& upper, bool is_for_lower) {
  const Lazy x = p[0];
  if (p.index == 0) {
    const Lazy above = lower.is_none() ? p.g : only_where(is_at_least(x, lower), p.g);
    return upper.is_none() ? above : only_where(is_at_least(upper, x), above);
  }
  if (!is_for_lower) return only_where(is_above(lower.is_none() ? x : lazy<"aten::maximum">(x, lower), upper), p.g);
  const Lazy below = only_where(is_above(lower, x), p.g);
  return upper.is_none() ? below : only_where(is_above(upper, lower), below);
}

Lazy remainder(P p, const char* rounding) {
  return p.index == 0 ? p.g : p.g * -lazy<"aten::div.Tensor_mode">(p[0], p[1], Value(rounding));
}

/// Of the regularised lower incomplete gamma function, which has a gradient only for its second argument.
Lazy incomplete_gamma(P p) {
  if (p.index == 0) return {};
  return p.g * lazy<"aten::exp">((p[0] - 1.0) * lazy<"aten::log">(p[1]) - p[1] - lazy<"aten::lgamma">(p[0]));
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_pointwise({"add"}, kSavesNothing, [](P p) { return p.index == 0 ? p.g : p.g * p[2]; });
  define_pointwise({"sub", "subtract"}, kSavesNothing, [](P p) { return p.index == 0 ? p.g : p.g * -p[2]; });
  define_pointwise({"rsub"}, kSavesNothing, [](P p) { return p.index == 0 ? p.g * -p[2] : p.g; });
  define_pointwise({"mul", "multiply"}, kSavesOtherFactors, [](P p) { return p.g * p[1 - p.index]; });
  define_pointwise({"div", "divide", "true_divide"}, saves_for_division, divide);
  define_pointwise({"pow", "float_power"}, kSavesArguments, power);
  define_pointwise({"remainder"}, saves_for_division, [](P p) { return remainder(p, "floor"); });
  define_pointwise({"fmod"}, saves_for_division, [](P p) { return remainder(p, "trunc"); });
  define_pointwise({"maximum", "max.other"}, kSavesArguments, extremum<true>);
  define_pointwise({"minimum", "min.other"}, kSavesArguments, extremum<false>);
  define_pointwise({"fmax"}, kSavesArguments, extremum_of_numbers<true>);
  define_pointwise({"fmin"}, kSavesArguments, extremum_of_numbers<false>);
  define_pointwise({"clamp", "clip"}, kSavesArguments, [](P p) { return clamp(p, p[1], p[2], p.index == 1); });
  define_pointwise({"clamp_min"}, kSavesArguments, [](P p) { return clamp(p, p[1], Value(), true); });
  define_pointwise({"clamp_max"}, kSavesArguments, [](P p) { return clamp(p, Value(), p[1], false); });
  define_pointwise({"atan2", "arctan2"}, kSavesArguments, [](P p) {
    const Lazy squared = p[0] * p[0] + p[1] * p[1];
    return p.g * (p.index == 0 ? p[1] : -p[0]) * except_where(is_equal(squared, 0.0), 1.0 / squared);
  });
  define_pointwise({"hypot"}, kSavesEverything, [](P p) { return p.g * (p[p.index] / p.result()); });
  define_pointwise({"logaddexp"}, kSavesArguments,
                   [](P p) { return p.g * lazy<"aten::sigmoid">(p[p.index] - p[1 - p.index]); });
  define_pointwise({"logaddexp2"}, kSavesArguments,
                   [](P p) { return p.g * lazy<"aten::sigmoid">((p[p.index] - p[1 - p.index]) * std::numbers::ln2); });
  define_pointwise({"xlogy", "special_xlogy"}, kSavesArguments, [](P p) {
    if (p.index == 1) return p.g * (p[0] / p[1]);
    const Lazy is_flat = lazy<"aten::logical_and">(is_equal(p[0], 0.0), is_at_least(0.0, p[1]));
    return except_where(is_flat, lazy<"aten::xlogy.Tensor">(p.g, p[1]));
  });
  define_pointwise({"special_xlog1py"}, kSavesArguments, [](P p) {
    if (p.index == 1) return p.g * (p[0] / (p[1] + 1.0));
    const Lazy is_flat = lazy<"aten::logical_and">(is_equal(p[0], 0.0), is_at_least(-1.0, p[1]));
    return except_where(is_flat, lazy<"aten::special_xlog1py">(p.g, p[1]));
  });
  define_pointwise({"copysign"}, kSavesEverything, [](P p) {
    return p.index == 1 ? zero_slope(p) : p.g * except_where(is_equal(p[0], 0.0), p.result() / p[0]);
  });
  define_pointwise({"nextafter"}, kSavesArguments,
                   [](P p) { return p.index == 1 ? zero_slope(p) : except_where(is_equal(p[0], p[1]), p.g); });
  define_pointwise({"ldexp"}, kSavesEverything,
                   [](P p) { return p.g * (p.index == 0 ? power_of(2.0, p[1]) : p.result() * std::numbers::ln2); });
  define_pointwise({"igamma", "special_gammainc"}, kSavesArguments, incomplete_gamma);
  define_pointwise({"igammac", "special_gammaincc"}, kSavesArguments,
                   [](P p) { return p.index == 0 ? Lazy() : -incomplete_gamma(p); });
  define_pointwise({"special_zeta"}, kSavesArguments, [](P p) {
    return p.index == 0 ? Lazy() : p.g * -p[0] * lazy<"aten::special_zeta">(p[0] + 1.0, p[1]);
  });
  define_pointwise({"where"}, kSavesNothing, [](P p) {
    return p.index == 1 ? only_where(p.argument(0), p.g) : except_where(p.argument(0), p.g);
  });
  define_pointwise({"masked_fill"}, kSavesNothing, [](P p) {
    return p.index == 0 ? except_where(p.argument(1), p.g) : only_where(p.argument(1), p.g);
  });
  define_pointwise(
      {"lerp"}, [](Call /*call*/, uint64_t wanted) { return (wanted & bit(2)) != 0 ? ~kResults : bit(2); },
      [](P p) {
        return p.g * (p.index == 0 ? 1.0 - p[2] : p.index == 1 ? p[2] : p[1] - p[0]);
      });
  define_pointwise({"addcmul"}, saves_always<bit(1) | bit(2)>,
                   [](P p) { return p.index == 0 ? p.g : p.g * (p[3 - p.index] * p[3]); });
  define_pointwise({"addcdiv"}, saves_always<bit(1) | bit(2)>, [](P p) {
    return p.index == 0 ? p.g : p.index == 1 ? p.g * (p[3] / p[2]) : p.g * (-p[3] * p[1] / p[2] / p[2]);
  });
}

}  // namespace modelrun::autograd
