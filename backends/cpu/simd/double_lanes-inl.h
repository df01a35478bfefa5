// What lanes-inl.h is to float, for double: f64::formula::Gelu::of(f64::Lanes(vector)).raw. Results are within a few
// units in the last place. A function that must be exact, such as a remainder, has no primitive here.

#if defined(MODELRUN_DOUBLE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_DOUBLE_LANES_INL_H
#undef MODELRUN_DOUBLE_LANES_INL_H
#else
#define MODELRUN_DOUBLE_LANES_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <numbers>

#include "backends/cpu/simd/fold-inl.h"
#include "backends/cpu/simd/polynomial_fits.h"
#include "backends/scalar_formulas.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE::f64 {

namespace hn = hwy::HWY_NAMESPACE;

using Number = double;
#include "backends/cpu/simd/lane_primitives-inl.h"

/// log(2) in two parts, of which the first times any exponent is exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

/// For x from -746 to 710, or NaN.
HWY_INLINE Lanes exp_within_range(Lanes x) {
  const Lanes n = nearbyint(x * std::numbers::log2e);
  const Lanes r = multiply_add(n, -kLn2Low, multiply_add(n, -kLn2High, x));
  return scale_by_power_of_two(1.0 + multiply_add(r * r, polynomial(r, fits::kExpTail), r), n);
}

HWY_INLINE Lanes exp(Lanes x) {
  // Masked attention scores are full of arguments that vanish.
  const LaneMask vanishes = x < -746.0;
  return select(vanishes, 0.0, exp_within_range(select(vanishes, 0.0, select(x > 710.0, 710.0, x))));
}

HWY_INLINE Lanes tanh(Lanes x) {
  const Lanes grown = hn::Expm1(Lanes::Tag(), select(abs(x) > 20.0, 40.0, 2.0 * abs(x)).raw);
  return copysign(grown / (grown + 2.0), x);
}

/// Beyond this, 1 is nothing beside the square, which may overflow.
inline constexpr double kHuge = 1e10;

HWY_INLINE Lanes asinh(Lanes x) {
  const Lanes size = abs(x);
  const LaneMask is_huge = size > kHuge;
  const Lanes excess = select(is_huge, size - 1.0, size + size * size / (1.0 + sqrt(multiply_add(size, size, 1.0))));
  return copysign(log1p(excess) + select(is_huge, std::numbers::ln2, 0.0), x);
}

HWY_INLINE Lanes acosh(Lanes x) {
  const LaneMask is_huge = x > kHuge;
  const Lanes excess = select(is_huge, x - 1.0, x - 1.0 + sqrt((x - 1.0) * (x + 1.0)));
  return select(x < 1.0, NAN, log1p(excess) + select(is_huge, std::numbers::ln2, 0.0));
}

HWY_INLINE Lanes atanh(Lanes x) { return copysign(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), x); }

HWY_INLINE Lanes scaled_error_tail(Lanes x) {
  return 0.5 * polynomial((x - 4.0) / (x + 4.0), fits::kScaledErfc) / (x + 0.5);
}

HWY_INLINE Lanes erf(Lanes x) {
  const Lanes size = select(abs(x) > 6.0, 6.0, abs(x));
  const Lanes tail = exp_within_range(-size * size) * polynomial((size - 1.0) / (size + 3.0), fits::kErfTail);
  return select(size < 1.0, x * polynomial(x * x, fits::kErf), copysign(1.0 - tail, x));
}

HWY_INLINE Lanes normal_cdf(Lanes x) { return 0.5 * erfc(x * (-1 / std::numbers::sqrt2)); }

/// erfinv(y) / y, from w = -log(1 - y^2) up to 39.
HWY_INLINE Lanes inverse_error_ratio(Lanes w) {
  const Lanes middle = polynomial(w - 3.125, fits::kErfinvMiddle);
  if (HWY_LIKELY(all_of(w < 6.25))) return middle;
  return select(w < 6.25, middle, select(w == INFINITY, w, polynomial(sqrt(w) - 4.375, fits::kErfinvTails)));
}

HWY_INLINE Lanes erfinv(Lanes y) { return y * inverse_error_ratio(-log((1.0 - y) * (1.0 + y))); }

HWY_INLINE Lanes normal_quantile(Lanes p) {
  const Lanes w = -log(4.0 * p * (1.0 - p));
  const Lanes usual = std::numbers::sqrt2 * (2.0 * p - 1.0) * inverse_error_ratio(w);
  if (HWY_LIKELY(all_of(w < 39.0))) return usual;
  return select(w < 39.0, usual,
                lane_by_lane([](double a, double /*unused*/) { return scalar::normal_quantile(a); }, p, p));
}

/// Below 10, steps to between 1.5 and 2.5, where there is a fit. From there on, Stirling's series.
HWY_INLINE Lanes log_gamma(Lanes x) {
  const Lanes size = abs(x);
  const LaneMask is_large = size > 10.0;
  const Lanes whole = nearbyint(size);
  const Lanes rest = size - whole;
  Lanes steps = select(whole == 0.0, size * (size + 1.0), select(whole == 1.0, size, 1.0));
  for (int k = 2; !all_of(is_large || is_nan(x) || whole <= k); ++k)
    steps = select(whole > k, steps * (rest + k), steps);
  const Lanes logarithm = log(select(is_large, size, steps));
  Lanes result = multiply_add(rest, polynomial(rest, fits::kLogGamma), select(whole < 2.0, -logarithm, logarithm));
  if (!all_of(size <= 10.0)) {
    const Lanes z = 1.0 / size;
    const Lanes series =
        z * polynomial(z * z, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156);
    constexpr double kConstant = 0.41893853320467274;  // (log(2 pi) - 1) / 2
    result = select(is_large, multiply_add(size - 0.5, logarithm - 1.0, series + kConstant), result);
  }
  if (all_of(Lanes(0.0) <= x)) return result;
  // The logarithms are apart because the product of two tiny factors would vanish.
  const Lanes reflected = -(log(abs(sin(std::numbers::pi * rest)) * std::numbers::inv_pi) + (log(size) + result));
  return select(is_infinite(x), INFINITY, select(x < 0.0, reflected, result));
}

/// exp(exponent log(base)) in nearly twice the precision, so that an exact power comes out exact.
HWY_INLINE Lanes power_by_logarithm(Lanes base, Lanes exponent) {
  // The base is 2^k m, with m near 1, and log(m) is 2 atanh(s).
  const Lanes k = hn::GetExponent((base * std::numbers::sqrt2).raw);
  const Lanes excess = scale_by_power_of_two(base, -k) - 1.0;
  const Lanes inverse = 1.0 / (excess + 2.0);
  const Lanes s = excess * inverse;
  const Lanes s_low = multiply_add(-s, excess, multiply_add(s, -2.0, excess)) * inverse;
  const Lanes high = multiply_add(k, kLn2High, s + s);
  const Lanes square = s * s;
  const Lanes low = multiply_add(
      s * square, polynomial(square, fits::kAtanhTail),
      (multiply_add(k, kLn2High, -high) + (s + s)) + multiply_add(k, kLn2Low, s_low * multiply_add(square, 2.0, 2.0)));
  const Lanes logarithm = high + low;
  const Lanes product = exponent * logarithm;
  const Lanes n = nearbyint(product * std::numbers::log2e);
  const Lanes r = multiply_add(n, -kLn2High, product);
  const Lanes r_low = multiply_add(
      n, -kLn2Low, multiply_add(exponent, (high - logarithm) + low, multiply_add(exponent, logarithm, -product)));
  const Lanes first = 1.0 + r;
  const Lanes sum = r + r_low;
  return scale_by_power_of_two(
      first + multiply_add(sum * sum, polynomial(sum, fits::kExpTail), ((1.0 - first) + r) + r_low), n);
}

/// A small whole power is a few products, which are exact if it is.
HWY_INLINE Lanes pow(Lanes base, Lanes exponent) {
  constexpr double kMaxProducts = 16;
  const double first = hn::GetLane(exponent.raw);
  if (all_of(exponent == first && exponent == trunc(exponent) && abs(exponent) <= kMaxProducts &&
             (abs(base) > 0x1p-60 || base == 0.0) && abs(base) < 0x1p60)) {
    Lanes power = 1.0;
    for (int rest = std::abs(static_cast<int>(first)); rest != 0; rest /= 2, base = base * base) {
      if (rest % 2 != 0) power = power * base;
    }
    return first < 0 ? 1.0 / power : power;
  }
  if (HWY_NATIVE_FMA && all_of(base > 0x1p-60 && base < 0x1p60 && abs(exponent) <= kMaxProducts)) {
    return power_by_logarithm(base, exponent);
  }
  return lane_by_lane([](double x, double y) { return std::pow(x, y); }, base, exponent);
}

#define MODELRUN_FORMULA HWY_INLINE
#include "backends/formulas-inl.h"
#undef MODELRUN_FORMULA

}  // namespace modelrun::cpu::HWY_NAMESPACE::f64
HWY_AFTER_NAMESPACE();

#endif
