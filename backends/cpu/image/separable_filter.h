#pragma once

#include "backends/pooling.h"

namespace modelrun::cpu {

/// How a filter combines the elements of a box.
enum class Blend : uint8_t {
  Maximum,   ///< NaN wins.
  Mean,      ///< The sum over the product of the axes' divisors.
  Weighted,  ///< Each element counts with the product of its weights on the axes.
};

/// What each output position reads along one axis.
template <class T>
struct FilterAxis {
  struct Window {
    /// Taps may overhang the input as ResizeTaps' do.
    int64_t first;
    int64_t count;
    /// Where its weights start, for Blend::Weighted.
    size_t weights = 0;
    T divisor = 1;
  };

  int64_t input = 1;
  int64_t dilation = 1;
  CachedVector<Window> windows;
  CachedVector<T> weights;
};

template <class T>
struct SeparableFilter {
  Blend blend;
  PlaneLayout layout;
  /// Depth, height and width.
  std::array<FilterAxis<T>, 3> axes;
};

/// The one vector kernel behind pooling and resizing. Uses the call's threads.
void apply_filter(const SeparableFilter<float>& filter, const float* input, float* output);
void apply_filter(const SeparableFilter<double>& filter, const double* input, double* output);

}  // namespace modelrun::cpu
