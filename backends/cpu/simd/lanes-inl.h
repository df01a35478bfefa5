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

#include "backends/functions.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

struct Lanes {
  using Tag = hn::ScalableTag<float>;
  static constexpr int64_t kCount = hn::MaxLanes(Tag());

  HWY_INLINE Lanes(hn::Vec<Tag> vector) : raw(vector) {}
  HWY_INLINE Lanes(float each) : raw(hn::Set(Tag(), each)) {}

  /// These two touch no more than `available` floats. The other lanes load as zero.
  static HWY_INLINE Lanes load(const float* from, int64_t available) {
    return HWY_LIKELY(available >= kCount) ? hn::LoadU(Tag(), from) : hn::LoadN(Tag(), from, available);
  }
  HWY_INLINE void store(float* to, int64_t available) const {
    if (HWY_LIKELY(available >= kCount)) {
      hn::StoreU(raw, Tag(), to);
    } else {
      hn::StoreN(raw, Tag(), to, available);
    }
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
HWY_INLINE Lanes polynomial(Lanes /*x*/, float constant) { return constant; }
HWY_INLINE Lanes polynomial(Lanes x, float constant, float linear) { return multiply_add(x, linear, constant); }
template <class... Rest>
HWY_INLINE Lanes polynomial(Lanes x, float constant, float linear, float quadratic, Rest... rest) {
  return multiply_add(polynomial(x, quadratic, rest...), x * x, polynomial(x, constant, linear));
}

/// x * 2^n, for a whole n between -250 and 250.
HWY_INLINE Lanes scale_by_power_of_two(Lanes x, Lanes n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(x.raw, n.raw);
#else
  // In two halves, because 2^n alone may not be a normal float.
  const hn::RebindToSigned<Lanes::Tag> integers;
  const auto biased = hn::Add(hn::ConvertInRangeTo(integers, n.raw), hn::Set(integers, 2 * 127));
  const auto half = hn::ShiftRight<1>(biased);
  return x * hn::BitCast(Lanes::Tag(), hn::ShiftLeft<23>(half)) *
         hn::BitCast(Lanes::Tag(), hn::ShiftLeft<23>(hn::Sub(biased, half)));
#endif
}

HWY_INLINE Lanes exp(Lanes x) {
  // Computing an underflow costs a hundred cycles, and masked attention scores are full of them.
  const LaneMask vanishes = x < -104.0F;
  x = select(vanishes, 0.0F, select(x > 89.0F, 89.0F, x));
  const Lanes n = nearbyint(x * 1.44269504F);
  const Lanes r = multiply_add(n, 2.12194440e-4F, multiply_add(n, -0.693359375F, x));  // x - n log(2)
  const Lanes power = polynomial(r, 1, 1, 0.49999994F, 0.166665196F, 0.041668389F, 0.00836874824F, 0.00138146023F);
  return select(vanishes, 0.0F, scale_by_power_of_two(power, n));
}

HWY_INLINE Lanes expm1(Lanes x) { return select(abs(x) < 1.0F, hn::Expm1(Lanes::Tag(), x.raw), exp(x) - 1.0F); }

/// Completes a logarithm that is right only for positive, finite arguments.
HWY_INLINE Lanes with_special_logarithms(Lanes x, Lanes logarithm) {
  return select(x > 0.0F && x < INFINITY, logarithm, select(x == 0.0F, -INFINITY, select(x < 0.0F, NAN, x)));
}

HWY_INLINE Lanes log(Lanes x) { return with_special_logarithms(x, hn::Log(Lanes::Tag(), x.raw)); }

/// The quotient undoes the rounding of 1 + x.
HWY_INLINE Lanes log1p(Lanes x) {
  const Lanes sum = x + 1.0F;
  return select(sum == 1.0F || x == INFINITY, x, log(sum) * (x / (sum - 1.0F)));
}

HWY_INLINE Lanes tanh(Lanes x) {
  const Lanes size = abs(x);
  const Lanes near_zero =
      x * polynomial(x * x, 1, -0.333332837F, 0.133314908F, -0.0537434444F, 0.0206503961F, -0.00571681606F);
  const Lanes far = 1.0F - 2.0F / (exp(size + size) + 1.0F);
  return select(size < 0.625F, near_zero, copysign(far, x));
}

/// erfc(x) for x >= 0, with an absolute error of about 1e-7, as 2^(x P(x)).
HWY_INLINE Lanes error_tail(Lanes x) {
  const LaneMask vanishes = x > 4.0F;
  x = select(vanishes, 0.0F, x);
  const Lanes exponent = x * polynomial(x, -1.62791002F, -0.91839093F, -0.148625344F, 0.0286209229F, -0.00125509F,
                                        -0.00115771743F, 0.000331228483F, -2.99717685e-05F);
  const Lanes n = nearbyint(exponent);
  const Lanes power = polynomial(exponent - n, 1, 0.693147182F, 0.240226477F, 0.0555033237F, 0.00961843692F,
                                 0.0013398896F, 0.000153534245F);
  return select(vanishes, 0.0F, scale_by_power_of_two(power, n));
}

HWY_INLINE Lanes erf(Lanes x) {
  const Lanes near_zero =
      x * polynomial(x * x, 1.12837911F, -0.3761262F, 0.112833932F, -0.0268354267F, 0.00511596352F, -0.000676094962F);
  return select(abs(x) < 0.75F, near_zero, copysign(1.0F - error_tail(abs(x)), x));
}

HWY_INLINE Lanes normal_cdf(Lanes x) {
  const Lanes tail = 0.5F * error_tail(abs(x) * 0.707106781F);
  return select(x < 0.0F, tail, 1.0F - tail);
}

/// For the rare vectors that hold an argument outside the range of a SIMD formula.
template <class Function>
HWY_NOINLINE Lanes lane_by_lane(Function function, Lanes a, Lanes b) {
  float first[Lanes::kCount];
  float second[Lanes::kCount];
  a.store(first, Lanes::kCount);
  b.store(second, Lanes::kCount);
  for (int64_t lane = 0; lane < Lanes::kCount; ++lane) first[lane] = function(first[lane], second[lane]);
  return Lanes::load(first, Lanes::kCount);
}

/// Highway's sine and cosine are accurate up to here.
inline constexpr float kMaxLaneAngle = 39000;

HWY_INLINE Lanes sin(Lanes x) {
  if (HWY_LIKELY(all_of(abs(x) < kMaxLaneAngle))) return hn::Sin(Lanes::Tag(), x.raw);
  return lane_by_lane([](float angle, float /*unused*/) { return std::sin(angle); }, x, x);
}

HWY_INLINE Lanes cos(Lanes x) {
  if (HWY_LIKELY(all_of(abs(x) < kMaxLaneAngle))) return hn::Cos(Lanes::Tag(), x.raw);
  return lane_by_lane([](float angle, float /*unused*/) { return std::cos(angle); }, x, x);
}

HWY_INLINE Lanes tan(Lanes x) { return sin(x) / cos(x); }
HWY_INLINE Lanes asin(Lanes x) { return select(abs(x) <= 1.0F, hn::Asin(Lanes::Tag(), x.raw), NAN); }
HWY_INLINE Lanes acos(Lanes x) { return select(abs(x) <= 1.0F, hn::Acos(Lanes::Tag(), x.raw), NAN); }
HWY_INLINE Lanes atan(Lanes x) { return hn::Atan(Lanes::Tag(), x.raw); }
HWY_INLINE Lanes hypot(Lanes a, Lanes b) { return hn::Hypot(Lanes::Tag(), a.raw, b.raw); }

HWY_INLINE Lanes atan2(Lanes y, Lanes x) {
  // The sign of a zero or an infinity chooses the quadrant.
  const Lanes ratio = y / x;
  const Lanes turn = select(x < 0.0F, copysign(3.14159274F, y), copysign(0.0F, y));
  if (HWY_LIKELY(all_of(abs(ratio) < INFINITY && abs(x) < INFINITY))) return atan(ratio) + turn;
  return lane_by_lane([](float a, float b) { return std::atan2(a, b); }, y, x);
}

/// Halving before the second factor keeps results just below the largest float finite.
HWY_INLINE Lanes cosh(Lanes x) {
  const Lanes root = exp(abs(x) * 0.5F);
  return multiply_add(0.5F * root, root, 0.5F / (root * root));
}

HWY_INLINE Lanes sinh(Lanes x) {
  const Lanes grown = expm1(abs(x));
  return copysign(select(abs(x) > 10.0F, cosh(x), 0.5F * (grown + grown / (grown + 1.0F))), x);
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

HWY_INLINE Doubles wide_power(Doubles base, Doubles exponent) {
  return hn::CallExp(kDoubles, hn::Mul(exponent, hn::CallLog(kDoubles, base)));
}
HWY_INLINE Doubles wide_log2(Doubles x, Doubles /*unused*/) { return hn::CallLog2(kDoubles, x); }
HWY_INLINE Doubles wide_log10(Doubles x, Doubles /*unused*/) { return hn::CallLog10(kDoubles, x); }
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
