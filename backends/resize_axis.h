#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace modelrun {

enum class ResizeFilter : uint8_t { Nearest, NearestExact, Linear, Cubic, Lanczos };

constexpr bool is_nearest(ResizeFilter filter) { return filter <= ResizeFilter::NearestExact; }

/// How one axis is resampled. The defaults describe an axis that the tensor does not have.
struct ResizeAxis {
  int64_t input = 1;
  int64_t output = 1;
  /// Input positions for each output position. Finite, and not negative.
  double step = 1;
  ResizeFilter filter = ResizeFilter::Nearest;
  bool align_corners = false;
  /// Whether the filter widens when the axis shrinks, as Pillow's do.
  bool antialias = false;
  /// Whether each position is copied, whatever the filter.
  bool unchanged = true;
};

/// Keys' cubic convolution kernel at a distance that is not negative.
template <class T>
constexpr T cubic_weight(T distance, T sharpness = T(-0.75)) {
  if (distance < 1) return ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1;
  if (distance < 2)
    return ((sharpness * distance - 5 * sharpness) * distance + 8 * sharpness) * distance - 4 * sharpness;
  return 0;
}

/// The consecutive input positions that one output position reads, and their weights, rounded as PyTorch rounds
/// them for the compute type T. Up to kOverhang of them lie past either end, and stand for the element at that end.
template <class T>
class ResizeTaps {
 public:
  static constexpr int64_t kOverhang = 2;

  constexpr ResizeTaps(const ResizeAxis& axis, int64_t position) : filter_(axis.filter) {
    const auto step = static_cast<T>(axis.step);
    const auto at = static_cast<T>(position);
    if (axis.unchanged) {
      filter_ = ResizeFilter::Nearest;
      first_ = position;
    } else if (is_nearest(filter_)) {
      const T source = filter_ == ResizeFilter::Nearest ? step * at : step * (at + T(0.5));
      first_ = truncate(static_cast<float>(source), axis.input - 1);
    } else if (axis.antialias) {
      spread_around(step * (at + T(0.5)), std::max(step, T(1)), axis.input);
    } else {
      interpolate_at(axis.align_corners ? step * at : std::fma(step, at + T(0.5), T(-0.5)), axis.input);
    }
  }

  constexpr int64_t first() const { return first_; }
  constexpr int64_t count() const { return count_; }
  constexpr T weight(int64_t tap) const {
    const T distance = std::abs((static_cast<T>(tap) - centre_) * narrowing_);
    switch (filter_) {
      case ResizeFilter::Linear:
        return std::max(1 - distance, T(0)) / total_;
      case ResizeFilter::Cubic:
        return cubic_weight(distance, sharpness_) / total_;
      case ResizeFilter::Lanczos:
        return distance < 3 ? sinc(distance) * sinc(distance / 3) / total_ : 0;
      default:
        return 1;
    }
  }

 private:
  /// Towards zero, into 0..limit.
  static constexpr int64_t truncate(double value, int64_t limit) {
    return static_cast<int64_t>(std::clamp(value, 0.0, static_cast<double>(limit)));
  }
  static constexpr T sinc(T x) {
    return x == 0 ? 1 : std::sin(std::numbers::pi_v<T> * x) / (std::numbers::pi_v<T> * x);
  }
  constexpr int64_t radius() const {
    return filter_ == ResizeFilter::Linear ? 1 : (filter_ == ResizeFilter::Cubic ? 2 : 3);
  }

  constexpr void interpolate_at(T source, int64_t size) {
    const int64_t below = source < 0 && filter_ == ResizeFilter::Cubic ? -1 : truncate(source, size - 1);
    first_ = below + 1 - radius();
    count_ = 2 * radius();
    centre_ = std::clamp(source - static_cast<T>(below), T(0), T(1)) + static_cast<T>(radius() - 1);
  }

  constexpr void spread_around(T centre, T widening, int64_t size) {
    const T reach = static_cast<T>(radius()) * widening;
    first_ = truncate(centre - reach + 0.5, size - 1);
    count_ = std::max<int64_t>(truncate(centre + reach + 0.5, size) - first_, 0);
    centre_ = centre - static_cast<T>(first_) - T(0.5);
    narrowing_ = 1 / widening;
    sharpness_ = T(-0.5);
    T total = 0;
    for (int64_t tap = 0; tap < count_; ++tap) total += weight(tap);
    if (total != 0) total_ = total;
  }

  ResizeFilter filter_;
  int64_t first_ = 0;
  int64_t count_ = 1;
  /// Where the filter peaks, counted from the first tap.
  T centre_ = 0;
  T narrowing_ = 1;
  T sharpness_ = T(-0.75);
  T total_ = 1;
};

}  // namespace modelrun
