#pragma once

#include <cmath>

#include "backends/backend.h"
#include "backends/sampling.h"
#include "core/base/check.h"
#include "core/dispatch/context.h"

/// What the operators that read images between their pixels have in common. They run on the host.
namespace modelrun {

/// The dtype in which an image is sampled at the given coordinates: float32 or float64.
inline DType sampling_dtype(const Tensor& image, const Tensor& coordinates) {
  MODELRUN_CHECK(is_floating(image.dtype()), "sampling is not implemented for {}", image.dtype());
  const bool reconciles = current_context().converted_dtype && is_floating(coordinates.dtype());
  MODELRUN_CHECK(reconciles || coordinates.dtype() == image.dtype(), "expected scalar type {} but found {}",
                 image.dtype(), coordinates.dtype());
  return promote_types(image.dtype(), DType::Float32);
}

template <class T>
struct AxisTap {
  int64_t position;
  T weight;
};

/// The few positions that a coordinate reads along one axis.
template <class T>
class AxisTaps {
 public:
  /// Leaves out a position that is not inside an axis of `size`, since the image is zero there.
  void add(T position, T weight, int64_t size) {
    if (position >= 0 && position < static_cast<T>(size))
      taps_[count_++] = {std::min(static_cast<int64_t>(position), size - 1), weight};
  }
  void add_linear(T coordinate, int64_t size) {
    const T below = std::floor(coordinate);
    add(below, 1 - (coordinate - below), size);
    add(below + 1, coordinate - below, size);
  }
  std::span<const AxisTap<T>> taps() const { return {taps_.data(), count_}; }

 private:
  std::array<AxisTap<T>, 4> taps_;
  size_t count_ = 0;
};

/// Blends pixels of a channels-last image. One for each thread.
template <class T>
class PixelBlender {
 public:
  PixelBlender(int64_t width, int64_t pixel_stride) : row_stride_(width * pixel_stride), pixel_stride_(pixel_stride) {}

  /// Adds the pixels at which `rows` and `columns` cross.
  void add(const T* image, std::span<const AxisTap<T>> rows, std::span<const AxisTap<T>> columns, T weight = 1) {
    if (count_ + rows.size() * columns.size() > runs_.size()) runs_.resize(count_ + rows.size() * columns.size());
    for (const AxisTap<T>& row : rows) {
      for (const AxisTap<T>& column : columns)
        runs_[count_++] = {image + row.position * row_stride_ + column.position * pixel_stride_,
                           weight * row.weight * column.weight};
    }
  }
  /// Writes the first `channels` of their sum, and starts afresh.
  void finish(int64_t channels, T* output) {
    kernels_.weighted_sum(std::span<const WeightedRun<T>>(runs_.data(), std::exchange(count_, 0)), channels, output);
  }

 private:
  const SamplingKernels& kernels_ = backend_for(Device()).sampling();
  int64_t row_stride_;
  int64_t pixel_stride_;
  CachedVector<WeightedRun<T>> runs_;
  size_t count_ = 0;
};

}  // namespace modelrun
