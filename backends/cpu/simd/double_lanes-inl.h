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

#include "backends/error_function_fits.h"
#include "backends/functions.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE::f64 {

namespace hn = hwy::HWY_NAMESPACE;

struct Lanes {
  using Tag = hn::ScalableTag<double>;
  static constexpr int64_t kCount = hn::MaxLanes(Tag());

  HWY_INLINE Lanes(hn::Vec<Tag> vector) : raw(vector) {}
  HWY_INLINE Lanes(double each) : raw(hn::Set(Tag(), each)) {}

  /// These touch no more than `available` numbers. The other lanes load as zero.
  static HWY_INLINE Lanes load(const double* from, int64_t available) {
    return HWY_LIKELY(available >= kCount) ? hn::LoadU(Tag(), from) : hn::LoadN(Tag(), from, available);
  }
  static HWY_INLINE Lanes load(const float* from, int64_t available) {
    return hn::PromoteTo(Tag(), hn::LoadN(hn::Rebind<float, Tag>(), from, available));
  }
  HWY_INLINE void store(double* to, int64_t available) const {
    if (HWY_LIKELY(available >= kCount)) return hn::StoreU(raw, Tag(), to);
    hn::StoreN(raw, Tag(), to, available);
  }
  HWY_INLINE void store(float* to, int64_t available) const {
    const hn::Rebind<float, Tag> floats;
    hn::StoreN(hn::DemoteTo(floats, raw), floats, to, available);
  }

  hn::Vec<Tag> raw;
};

struct LaneMask {
  hn::Mask<Lanes::Tag> raw;
};

HWY_INLINE Lanes operator+(Lanes a, Lanes b) { return hn::Add(a.raw, b.raw); }
HWY_INLINE Lanes operator-(Lanes a, Lanes b) { return hn::Sub(a.raw, b.raw); }
HWY_INLINE Lanes operator*(Lanes a, Lanes b) { return hn::Mul(a.raw, b.raw); }
HWY_INLINE Lanes operator/(Lanes a, Lanes b) { return hn::Div(a.raw, b.raw); }
HWY_INLINE Lanes operator-(Lanes a) { return hn::Neg(a.raw); }
HWY_INLINE LaneMask operator==(Lanes a, Lanes b) { return {hn::Eq(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator!=(Lanes a, Lanes b) { return {hn::Not(hn::Eq(a.raw, b.raw))}; }
HWY_INLINE LaneMask operator<(Lanes a, Lanes b) { return {hn::Lt(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator<=(Lanes a, Lanes b) { return {hn::Le(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator>(Lanes a, Lanes b) { return {hn::Gt(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator&&(LaneMask a, LaneMask b) { return {hn::And(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator||(LaneMask a, LaneMask b) { return {hn::Or(a.raw, b.raw)}; }
HWY_INLINE bool all_of(LaneMask mask) { return hn::AllTrue(Lanes::Tag(), mask.raw); }

HWY_INLINE Lanes select(LaneMask condition, Lanes if_true, Lanes if_false) {
  return hn::IfThenElse(condition.raw, if_true.raw, if_false.raw);
}
HWY_INLINE Lanes multiply_add(Lanes a, Lanes b, Lanes c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
HWY_INLINE LaneMask is_nan(Lanes x) { return {hn::IsNaN(x.raw)}; }
HWY_INLINE LaneMask is_infinite(Lanes x) { return {hn::IsInf(x.raw)}; }
HWY_INLINE Lanes abs(Lanes x) { return hn::Abs(x.raw); }
HWY_INLINE Lanes copysign(Lanes size, Lanes sign) { return hn::CopySign(size.raw, sign.raw); }
HWY_INLINE Lanes floor(Lanes x) { return hn::Floor(x.raw); }
HWY_INLINE Lanes ceil(Lanes x) { return hn::Ceil(x.raw); }
HWY_INLINE Lanes trunc(Lanes x) { return hn::Trunc(x.raw); }
HWY_INLINE Lanes nearbyint(Lanes x) { return hn::Round(x.raw); }
HWY_INLINE Lanes sqrt(Lanes x) { return hn::Sqrt(x.raw); }
HWY_INLINE Lanes trunc_divide(Lanes a, Lanes b) { return trunc(a / b); }

/// The constant coefficient comes first. Taking them in pairs halves the chain of dependent instructions.
template <size_t Count>
HWY_INLINE Lanes polynomial(Lanes x, const double (&coefficients)[Count]) {
  const Lanes square = x * x;
  Lanes sum =
      Count % 2 == 1 ? coefficients[Count - 1] : multiply_add(x, coefficients[Count - 1], coefficients[Count - 2]);
  constexpr int kLastPair = (Count - 1) / 2 - 1;
#pragma GCC unroll 16
  for (int pair = kLastPair; pair >= 0; --pair)
    sum = multiply_add(sum, square, multiply_add(x, coefficients[2 * pair + 1], coefficients[2 * pair]));
  return sum;
}

/// For the rare vectors that hold an argument outside the range of a SIMD formula.
template <class Function>
HWY_NOINLINE Lanes lane_by_lane(Function function, Lanes a, Lanes b) {
  double first[Lanes::kCount];
  double second[Lanes::kCount];
  a.store(first, Lanes::kCount);
  b.store(second, Lanes::kCount);
  for (int64_t lane = 0; lane < Lanes::kCount; ++lane) first[lane] = function(first[lane], second[lane]);
  return Lanes::load(first, Lanes::kCount);
}

/// Beyond this, the result is infinite or has lost digits to underflow.
inline constexpr double kMaxLaneExponent = 706;

HWY_INLINE Lanes exp(Lanes x) {
  // Masked attention scores are full of arguments that vanish.
  const LaneMask vanishes = x < -746.0;
  x = select(vanishes, 0.0, x);
  const Lanes power = HWY_LIKELY(all_of(abs(x) < kMaxLaneExponent))
                          ? Lanes(hn::Exp(Lanes::Tag(), x.raw))
                          : lane_by_lane([](double a, double /*unused*/) { return std::exp(a); }, x, x);
  return select(vanishes, 0.0, power);
}

HWY_INLINE Lanes expm1(Lanes x) {
  if (HWY_LIKELY(all_of(x < kMaxLaneExponent))) return hn::Expm1(Lanes::Tag(), select(x < -40.0, -40.0, x).raw);
  return lane_by_lane([](double a, double /*unused*/) { return std::expm1(a); }, x, x);
}

HWY_INLINE Lanes log(Lanes x) {
  return select(x > 0.0 && x < INFINITY, hn::Log(Lanes::Tag(), x.raw),
                select(x == 0.0, -INFINITY, select(x < 0.0, NAN, x)));
}

/// The quotient undoes the rounding of 1 + x.
HWY_INLINE Lanes log1p(Lanes x) {
  const Lanes sum = x + 1.0;
  return select(sum == 1.0 || x == INFINITY, x, log(sum) * (x / (sum - 1.0)));
}

HWY_INLINE Lanes tanh(Lanes x) {
  const Lanes grown = expm1(select(abs(x) > 20.0, 40.0, 2.0 * abs(x)));
  return copysign(grown / (grown + 2.0), x);
}

/// Halving before the second factor keeps results just below the largest double finite.
HWY_INLINE Lanes cosh(Lanes x) {
  const Lanes root = exp(abs(x) * 0.5);
  return multiply_add(0.5 * root, root, 0.5 / (root * root));
}

HWY_INLINE Lanes sinh(Lanes x) {
  const Lanes grown = expm1(abs(x));
  return copysign(select(abs(x) > 20.0, cosh(x), 0.5 * (grown + grown / (grown + 1.0))), x);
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

/// erfc(x) for x >= 0.
HWY_INLINE Lanes error_tail(Lanes x) {
  x = select(x > 30.0, 30.0, x);
  const Lanes square = x * x;
  const Lanes lost = multiply_add(x, x, -square);
  return exp(-square) * (1.0 - lost) * polynomial((x - 4.0) / (x + 4.0), fits::kScaledErfc) / multiply_add(x, 2.0, 1.0);
}

HWY_INLINE Lanes erf(Lanes x) {
  const Lanes size = select(abs(x) > 6.0, 6.0, abs(x));
  return select(size < 1.0, x * polynomial(x * x, fits::kErf), copysign(1.0 - error_tail(size), x));
}

HWY_INLINE Lanes erfc(Lanes x) {
  const Lanes tail = select(x == 0.0, 1.0, error_tail(abs(x)));
  return select(x < 0.0, 2.0 - tail, tail);
}

HWY_INLINE Lanes normal_cdf(Lanes x) { return 0.5 * erfc(x * (-1 / std::numbers::sqrt2)); }

HWY_INLINE Lanes erfinv(Lanes y) {
  const Lanes w = -log((1.0 - y) * (1.0 + y));
  const Lanes middle = y * polynomial(w - 3.125, fits::kErfinvMiddle);
  if (HWY_LIKELY(all_of(w < 6.25))) return middle;
  const Lanes tails = y * select(w == INFINITY, w, polynomial(sqrt(w) - 4.375, fits::kErfinvTails));
  return select(w < 6.25, middle, tails);
}

/// A small whole power is a few products, which are exact if it is. Any other takes the C library's accuracy.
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
  return lane_by_lane([](double x, double y) { return std::pow(x, y); }, base, exponent);
}

/// Highway's sine and cosine are accurate up to here.
inline constexpr double kMaxLaneAngle = 39000;

HWY_INLINE Lanes sin(Lanes x) {
  if (HWY_LIKELY(all_of(abs(x) < kMaxLaneAngle))) return hn::Sin(Lanes::Tag(), x.raw);
  return lane_by_lane([](double angle, double /*unused*/) { return std::sin(angle); }, x, x);
}

HWY_INLINE Lanes cos(Lanes x) {
  if (HWY_LIKELY(all_of(abs(x) < kMaxLaneAngle))) return hn::Cos(Lanes::Tag(), x.raw);
  return lane_by_lane([](double angle, double /*unused*/) { return std::cos(angle); }, x, x);
}

HWY_INLINE Lanes tan(Lanes x) { return sin(x) / cos(x); }
HWY_INLINE Lanes asin(Lanes x) { return select(abs(x) <= 1.0, hn::Asin(Lanes::Tag(), x.raw), NAN); }
HWY_INLINE Lanes acos(Lanes x) { return select(abs(x) <= 1.0, hn::Acos(Lanes::Tag(), x.raw), NAN); }
HWY_INLINE Lanes atan(Lanes x) { return hn::Atan(Lanes::Tag(), x.raw); }
HWY_INLINE Lanes hypot(Lanes a, Lanes b) { return hn::Hypot(Lanes::Tag(), a.raw, b.raw); }

HWY_INLINE Lanes atan2(Lanes y, Lanes x) {
  // The sign of a zero or an infinity chooses the quadrant.
  const Lanes ratio = y / x;
  const Lanes turn = select(x < 0.0, copysign(std::numbers::pi, y), copysign(0.0, y));
  if (HWY_LIKELY(all_of(abs(ratio) < INFINITY && abs(x) < INFINITY))) return atan(ratio) + turn;
  return lane_by_lane([](double a, double b) { return std::atan2(a, b); }, y, x);
}

#define MODELRUN_FORMULA HWY_INLINE
#include "backends/formulas-inl.h"
#undef MODELRUN_FORMULA

}  // namespace modelrun::cpu::HWY_NAMESPACE::f64
HWY_AFTER_NAMESPACE();

#endif
