// Reductions of one contiguous row, for Highway code. Include it after <hwy/highway.h>.

#if defined(MODELRUN_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_FOLD_INL_H
#undef MODELRUN_FOLD_INL_H
#else
#define MODELRUN_FOLD_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "backends/cpu/simd/partial-inl.h"
#include "backends/reduction.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The maximum or the minimum, which is NaN if either is.
template <Reduction Kind, class Vector>
HWY_INLINE Vector extreme_of(Vector a, Vector b) {
  const Vector chosen = Kind == Reduction::Maximum ? hn::Max(b, a) : hn::Min(b, a);
  if constexpr (std::is_floating_point_v<hn::TFromV<Vector>>) {
    return hn::Or(chosen, hn::VecFromMask(hn::DFromV<Vector>(), hn::IsEitherNaN(a, b)));
  } else {
    return chosen;
  }
}

/// For bounds that are numbers. It keeps a NaN.
template <class Vector>
HWY_INLINE Vector clamp_vector(Vector value, Vector low, Vector high) {
#if HWY_ARCH_X86
  // These instructions give their second operand when either is NaN.
  return hn::Min(high, hn::Max(low, value));
#else
  value = hn::IfThenElse(hn::Lt(value, low), low, value);
  return hn::IfThenElse(hn::Gt(value, high), high, value);
#endif
}

/// One Reduction on vectors of float, double or int64_t.
template <Reduction Kind, class T>
struct Fold {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kLaneCount = hn::MaxLanes(Tag());

  static HWY_INLINE Vector identity() {
    using Limits = std::numeric_limits<T>;
    if (Kind == Reduction::Maximum) return hn::Set(Tag(), Limits::has_infinity ? -Limits::infinity() : Limits::min());
    if (Kind == Reduction::Minimum) return hn::Set(Tag(), Limits::has_infinity ? Limits::infinity() : Limits::max());
    return hn::Set(Tag(), Kind == Reduction::Product ? 1 : 0);
  }

  /// Joins two partial results.
  static HWY_INLINE Vector join(Vector a, Vector b) {
    if constexpr (Kind == Reduction::Product) {
      return hn::Mul(a, b);
    } else if constexpr (Kind == Reduction::Maximum || Kind == Reduction::Minimum) {
      return extreme_of<Kind>(a, b);
    } else {
      return hn::Add(a, b);
    }
  }

  /// Takes new elements into a partial result.
  static HWY_INLINE Vector absorb(Vector partial, Vector x, Vector center) {
    if constexpr (Kind == Reduction::SumOfSquares) {
      const Vector deviation = hn::Sub(x, center);
      return hn::MulAdd(deviation, deviation, partial);
    } else {
      return join(partial, x);
    }
  }

  static HWY_INLINE T row(const T* x, int64_t length, T center = 0) {
    Vector result = lanes_of_row(x, length, center);
#pragma GCC unroll 4
    for (int64_t distance = kLaneCount / 2; distance > 0; distance /= 2) {
      result = join(result, hn::SlideDownLanes(Tag(), result, distance));
    }
    return hn::GetLane(result);
  }

 private:
  /// Halves a long row, so that rounding error grows with the logarithm of the length.
  static Vector lanes_of_row(const T* x, int64_t length, T center_value) {
    constexpr int64_t kStep = 4 * kLaneCount;
    if (length > 32 * kStep) {
      const int64_t half = length / (2 * kStep) * kStep;
      return join(lanes_of_row(x, half, center_value), lanes_of_row(x + half, length - half, center_value));
    }
    const Vector center = hn::Set(Tag(), center_value);
    Vector a = identity(), b = a, c = a, d = a;
    int64_t i = 0;
    for (; i + kStep <= length; i += kStep) {
      a = absorb(a, hn::LoadU(Tag(), x + i), center);
      b = absorb(b, hn::LoadU(Tag(), x + i + kLaneCount), center);
      c = absorb(c, hn::LoadU(Tag(), x + i + 2 * kLaneCount), center);
      d = absorb(d, hn::LoadU(Tag(), x + i + 3 * kLaneCount), center);
    }
    for (; i + kLaneCount <= length; i += kLaneCount) a = absorb(a, hn::LoadU(Tag(), x + i), center);
    if (i < length) {
      b = hn::IfThenElse(hn::FirstN(Tag(), length - i), absorb(b, hn::LoadN(Tag(), x + i, length - i), center), b);
    }
    return join(join(a, b), join(c, d));
  }
};

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
