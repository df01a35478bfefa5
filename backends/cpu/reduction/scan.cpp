#include "backends/cpu/reduction/scan.h"

#include <algorithm>

#include "backends/parallel_for.h"
#include "core/base/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduction/scan.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Columns that one thread walks down together.
constexpr int64_t kStrip = 512;

/// Calls visit(matrix, first column, count) for each strip of each matrix.
void for_each_strip(Axis axis, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  const int64_t strips = divide_up(axis.inner, kStrip);
  parallel_for(axis.outer * strips, grain_for(axis.length * axis.inner / strips), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * kStrip;
      visit(task / strips, column, std::min(kStrip, axis.inner - column));
    }
  });
}

/// The values are extremes, so where there is a NaN, that is the value.
template <class T>
struct Locator {
  using Tag = hn::ScalableTag<T>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());

  static HWY_INLINE bool matches(T x, T value) { return x == value || std::isnan(x); }
  static HWY_INLINE bool any_matches(const T* x, hn::Vec<Tag> values) {
    const auto next = hn::LoadU(Tag(), x);
    return !hn::AllFalse(Tag(), hn::Or(hn::Eq(next, values), hn::Not(hn::Eq(next, next))));
  }

  static int64_t in_row(const T* x, int64_t length, T value) {
    int64_t index = 0;
    while (index + kLanes < length && !any_matches(x + index, hn::Set(Tag(), value))) index += kLanes;
    while (index + 1 < length && !matches(x[index], value)) ++index;
    return index;
  }

  /// Goes upwards, so that the first match is written last.
  static void in_columns(const T* x, Axis axis, int64_t count, const T* values, int64_t* indices) {
    // In a short column nearly every vector has a match.
    const bool skips = axis.length > 16 * kLanes;
    std::fill_n(indices, count, 0);
    for (int64_t index = axis.length - 1; index >= 0; --index) {
      const T* const row = x + index * axis.inner;
      const auto note = [&](int64_t begin, int64_t end) HWY_ATTR {
#pragma omp simd
        for (int64_t i = begin; i < end; ++i) {
          const int64_t earlier = indices[i];
          indices[i] = ((row[i] == values[i]) | std::isnan(row[i])) ? index : earlier;
        }
      };
      int64_t first = 0;
      for (; skips && first + kLanes <= count; first += kLanes) {
        if (any_matches(row + first, hn::LoadU(Tag(), values + first))) note(first, first + kLanes);
      }
      note(first, count);
    }
  }
};

void locate_all(const Tensor& input, Axis axis, const Tensor& values, const Tensor& indices) {
  dispatch<float, double, int64_t>(input.dtype(), [&]<class T>() {
    const T *const x = input.data<const T>(), *const wanted = values.data<const T>();
    auto* const out = indices.data<int64_t>();
    if (axis.inner == 1) {
      return parallel_for(axis.outer, grain_for(axis.length), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) out[i] = Locator<T>::in_row(x + i * axis.length, axis.length, wanted[i]);
      });
    }
    for_each_strip(axis, [&](int64_t matrix, int64_t column, int64_t count) {
      const int64_t first = matrix * axis.inner + column;
      Locator<T>::in_columns(x + matrix * axis.length * axis.inner + column, axis, count, wanted + first, out + first);
    });
  });
}

/// Floats run in double, as in PyTorch.
template <bool Multiplies, class T>
struct Scanner {
  using Wide = std::conditional_t<std::is_same_v<T, float>, double, T>;
  static constexpr Wide kStart = Multiplies ? 1 : 0;

  static HWY_INLINE T advance(Wide& total, T x) { return static_cast<T>(total = Multiplies ? total * x : total + x); }

  /// Several rows at once, since each waits for its own last step.
  template <int Count>
  static void rows(const T* x, T* out, int64_t length, int64_t count) {
    for (; count >= Count; count -= Count, x += Count * length, out += Count * length) {
      Wide totals[Count];
      std::fill_n(totals, Count, kStart);
      for (int64_t i = 0; i < length; ++i) {
        T next[Count];
#pragma GCC unroll 4
        for (int r = 0; r < Count; ++r) next[r] = advance(totals[r], x[r * length + i]);
#pragma GCC unroll 4
        for (int r = 0; r < Count; ++r) out[r * length + i] = next[r];
      }
    }
    if constexpr (Count > 1) rows<1>(x, out, length, count);
  }

  static void columns(const T* x, T* out, Axis axis, int64_t count) {
    Wide totals[kStrip];
    std::fill_n(totals, count, kStart);
    for (int64_t index = 0; index < axis.length; ++index, x += axis.inner, out += axis.inner) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = advance(totals[i], x[i]);
    }
  }

  static void run(const T* x, T* out, Axis axis) {
    if (axis.inner == 1) {
      return parallel_for(axis.outer, grain_for(axis.length), [&](int64_t begin, int64_t end) {
        rows<2>(x + begin * axis.length, out + begin * axis.length, axis.length, end - begin);
      });
    }
    for_each_strip(axis, [&](int64_t matrix, int64_t column, int64_t count) {
      const int64_t first = matrix * axis.length * axis.inner + column;
      columns(x + first, out + first, axis, count);
    });
  }
};

void scan_all(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out) {
  dispatch<float, int64_t, double, std::complex<double>>(input.dtype(), [&]<class T>() {
    const auto run = reduction == Reduction::Product ? Scanner<true, T>::run : Scanner<false, T>::run;
    run(input.data<const T>(), out.data<T>(), axis);
  });
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(locate_all);
HWY_EXPORT(scan_all);

void locate_values(const Tensor& input, Axis axis, const Tensor& values, const Tensor& indices) {
  HWY_DYNAMIC_DISPATCH(locate_all)(input, axis, values, indices);
}

void scan_along(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out) {
  HWY_DYNAMIC_DISPATCH(scan_all)(reduction, input, axis, out);
}

}  // namespace modelrun::cpu
#endif
