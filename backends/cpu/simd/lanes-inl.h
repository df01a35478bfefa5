// A vector of floats that reads like a number, with the primitives that backends/formulas-inl.h needs. For use in
// Highway code, included after <hwy/highway.h>: formula::Gelu::of(Lanes(vector)).raw, or exp(Lanes(vector)).raw.
// The polynomials are minimax fits. NaN, the infinities and huge arguments give what the C library gives.

#if defined(MODELRUN_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_LANES_INL_H
#undef MODELRUN_LANES_INL_H
#else
#define MODELRUN_LANES_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <numbers>

#include "backends/cpu/simd/fold-inl.h"
#include "backends/functions.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Number = float;
#include "backends/cpu/simd/lane_primitives-inl.h"

HWY_INLINE Lanes clamp_between(Lanes x, Lanes low, Lanes high) { return clamp_vector(x.raw, low.raw, high.raw); }

/// Adding this rounds a small float, and leaves that plus the exponent's bias in the low bits.
inline constexpr float kBiasedRounder = 0x1.8p23F + 127;

/// 2^n, for a normal number, from n + kBiasedRounder.
HWY_INLINE Lanes power_of_two(Lanes biased) {
  return hn::BitCast(Lanes::Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Lanes::Tag>(), biased.raw)));
}

/// `factor` times exp(x - n log(2)).
HWY_INLINE Lanes exp_of_remainder(Lanes x, Lanes n, float factor = 1) {
  const Lanes r = multiply_add(n, 2.12194440e-4F, multiply_add(n, -0.693359375F, x));
  return polynomial(r, factor, factor, factor * 0.49999994F, factor * 0.166665196F, factor * 0.041668389F,
                    factor * 0.00836874824F, factor * 0.00138146023F);
}

HWY_INLINE Lanes exp(Lanes x) {
  // Computing an underflow costs a hundred cycles, and masked attention scores are full of them.
  const LaneMask vanishes = x < -104.0F;
  x = select(vanishes, 0.0F, select(x > 89.0F, 89.0F, x));
  const Lanes n = nearbyint(x * 1.44269504F);
  return select(vanishes, 0.0F, scale_by_power_of_two(exp_of_remainder(x, n), n));
}

/// addend + exp(x), in half the instructions, for an x from -86 to 89.
HWY_INLINE Lanes add_moderate_exp(Lanes addend, Lanes x) {
  // The power is halved, since 2^128 is no float.
  const Lanes biased = multiply_add(x, 1.44269504F, kBiasedRounder - 1);
  return multiply_add(exp_of_remainder(x, biased - (kBiasedRounder - 1), 2), power_of_two(biased), addend);
}

HWY_INLINE Lanes one_plus_exp(Lanes x) { return add_moderate_exp(1.0F, clamp_between(x, -86.0F, 89.0F)); }

HWY_INLINE Lanes hard_sigmoid(Lanes x) { return clamp_between(x + 3.0F, 0.0F, 6.0F) * static_cast<float>(1.0 / 6); }

HWY_INLINE Lanes scaled_error_tail(Lanes x) {
  return 0.5F *
         polynomial((x - 2.0F) / (x + 2.0F), 1.27697839F, -0.0927638157F, -0.16603109F, 0.164050497F, -0.0542119952F,
                    -0.0080247391F, 0.0086892527F, 0.00123050322F, -0.00139580509F, -0.000370928411F, 0.000160840346F,
                    6.80751476e-05F) /
         (x + 0.5F);
}

HWY_INLINE Lanes tanh(Lanes x) {
  const Lanes size = abs(x);
  const Lanes near_zero =
      x * polynomial(x * x, 1, -0.333332837F, 0.133314908F, -0.0537434444F, 0.0206503961F, -0.00571681606F);
  const Lanes far = 1.0F - 2.0F / one_plus_exp(size + size);
  return select(size < 0.625F, near_zero, copysign(far, x));
}

/// erfc(x) for x >= 0, with an absolute error of about 1e-7, as 2^(x P(x)).
HWY_INLINE Lanes error_tail(Lanes x) {
  const LaneMask vanishes = x > 4.0F;
  x = hn::IfThenZeroElse(vanishes.raw, x.raw);
  const Lanes exponent = x * polynomial(x, -1.62791002F, -0.91839093F, -0.148625344F, 0.0286209229F, -0.00125509F,
                                        -0.00115771743F, 0.000331228483F, -2.99717685e-05F);
  const Lanes biased = exponent + kBiasedRounder;
  const Lanes power = polynomial(exponent - (biased - kBiasedRounder), 1, 0.693147182F, 0.240226477F, 0.0555033237F,
                                 0.00961843692F, 0.0013398896F, 0.000153534245F);
  return hn::IfThenZeroElse(vanishes.raw, (power * power_of_two(biased)).raw);
}

HWY_INLINE Lanes erf(Lanes x) {
  const Lanes near_zero =
      x * polynomial(x * x, 1.12837911F, -0.3761262F, 0.112833932F, -0.0268354267F, 0.00511596352F, -0.000676094962F);
  return select(abs(x) < 0.75F, near_zero, copysign(1.0F - error_tail(abs(x)), x));
}

HWY_INLINE Lanes erfinv(Lanes y) {
  const Lanes w = -log((1.0F - y) * (1.0F + y));
  const Lanes middle =
      polynomial(w - 2.5F, 1.50140936F, 0.246640278F, -0.00417738847F, -0.00125272523F, 0.000218345887F,
                 -4.97306967e-06F, -3.46309307e-06F, 4.68266974e-07F, 2.32648001e-08F, -8.94141409e-09F);
  if (HWY_LIKELY(all_of(w < 5.0F))) return y * middle;
  const Lanes tail = polynomial(sqrt(w) - 3.0F, 2.8329768F, 1.00167501F, 0.0094456412F, -0.00763816664F, 0.0056838828F,
                                -0.00359274494F, 0.00149342114F, -6.66115589e-05F, -0.000316473389F, 0.000123007051F);
  return y * select(w < 5.0F, middle, select(w == INFINITY, w, tail));
}

HWY_INLINE Lanes normal_cdf(Lanes x) {
  const Lanes tail = 0.5F * error_tail(abs(x) * 0.707106781F);
  return select(x < 0.0F, tail, 1.0F - tail);
}

// These work in double, so that an exact power, logarithm or remainder comes out exact.

inline constexpr hn::Repartition<double, Lanes::Tag> kDoubles;
using Doubles = hn::Vec<decltype(kDoubles)>;

template <Doubles (*Wide)(Doubles, Doubles)>
HWY_INLINE Lanes in_double(Lanes a, Lanes b) {
  const hn::Half<Lanes::Tag> half;
  const Doubles lower = Wide(hn::PromoteLowerTo(kDoubles, a.raw), hn::PromoteLowerTo(kDoubles, b.raw));
  const Doubles upper = Wide(hn::PromoteUpperTo(kDoubles, a.raw), hn::PromoteUpperTo(kDoubles, b.raw));
  return hn::Combine(Lanes::Tag(), hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
}

/// A series whose coefficients are listed from the constant on.
template <size_t Count>
HWY_INLINE Doubles wide_series(Doubles x, const double (&coefficients)[Count]) {
  Doubles sum = hn::Set(kDoubles, coefficients[Count - 1]);
#pragma GCC unroll 16
  for (size_t i = 2; i <= Count; ++i) sum = hn::MulAdd(sum, x, hn::Set(kDoubles, coefficients[Count - i]));
  return sum;
}

/// Adding this rounds a small double, and leaves that plus the exponent's bias in the low bits.
inline constexpr double kWideRounder = 0x1.8p52 + 1023;

/// To twelve digits, by the series of atanh.
HWY_INLINE Doubles wide_log2(Doubles x, Doubles /*unused*/) {
  const hn::RebindToUnsigned<decltype(kDoubles)> words;
  const Doubles one = hn::Set(kDoubles, 1), rounder = hn::Set(kDoubles, kWideRounder);
  const auto biased = hn::ShiftRight<52>(hn::BitCast(words, hn::Mul(x, hn::Set(kDoubles, std::numbers::sqrt2))));
  const Doubles exponent = hn::Sub(hn::Or(hn::BitCast(kDoubles, biased), hn::Set(kDoubles, 0x1.8p52)), rounder);
  const Doubles rest = hn::Mul(x, hn::BitCast(kDoubles, hn::ShiftLeft<52>(hn::Sub(hn::Set(words, 2046), biased))));
  const Doubles s = hn::Div(hn::Sub(rest, one), hn::Add(rest, one));
  const Doubles series = wide_series(hn::Mul(s, s), {1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13});
  return hn::MulAdd(hn::Mul(s, hn::Set(kDoubles, 2 * std::numbers::log2e)), series, exponent);
}

HWY_INLINE Doubles wide_log10(Doubles x, Doubles /*unused*/) {
  return hn::Mul(wide_log2(x, x), hn::Set(kDoubles, std::numbers::ln2 / std::numbers::ln10));
}

/// To ten digits, for a result that is a normal double.
HWY_INLINE Doubles wide_power(Doubles base, Doubles exponent) {
  const Doubles rounder = hn::Set(kDoubles, kWideRounder);
  const Doubles twos = hn::Mul(exponent, wide_log2(base, base)), biased = hn::Add(twos, rounder);
  const Doubles rest = hn::Mul(hn::Sub(twos, hn::Sub(biased, rounder)), hn::Set(kDoubles, std::numbers::ln2));
  const Doubles series = wide_series(
      rest, {1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880});
  const auto power = hn::ShiftLeft<52>(hn::BitCast(hn::RebindToUnsigned<decltype(kDoubles)>(), biased));
  return hn::Mul(series, hn::BitCast(kDoubles, power));
}

HWY_INLINE Doubles wide_remainder(Doubles a, Doubles b) { return hn::NegMulAdd(hn::Trunc(hn::Div(a, b)), b, a); }

HWY_INLINE Lanes pow(Lanes base, Lanes exponent) {
  if (all_of(base > 0x1p-30F && base < 0x1p30F && abs(exponent) < 32.0F)) return in_double<wide_power>(base, exponent);
  return lane_by_lane([](float x, float y) { return std::pow(x, y); }, base, exponent);
}

HWY_INLINE Lanes log2(Lanes x) { return with_special_logarithms(x, in_double<wide_log2>(x, x)); }
HWY_INLINE Lanes log10(Lanes x) { return with_special_logarithms(x, in_double<wide_log10>(x, x)); }

HWY_INLINE Lanes fmod(Lanes a, Lanes b) {
  if (all_of(abs(a) < abs(b) * 0x1p24F && abs(b) < INFINITY)) return copysign(in_double<wide_remainder>(a, b), a);
  return lane_by_lane([](float x, float y) { return std::fmod(x, y); }, a, b);
}

#define MODELRUN_FORMULA HWY_INLINE
#include "backends/formulas-inl.h"
#undef MODELRUN_FORMULA

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
