#pragma once

#include <cstdint>
#include <span>

namespace modelrun {

/// One contiguous image of [channels, height, width], with fewer than 2^31 elements in a plane.
struct PlanarImage {
  const float* pixels;
  int64_t channels;
  int64_t height;
  int64_t width;
};

template <class T>
struct WeightedRun {
  const T* first;
  T weight;
};

/// The inner steps of the operators that read images between their pixels. Each runs on the calling thread.
class SamplingKernels {
 public:
  virtual ~SamplingKernels() = default;

  /// Interpolates at the points (columns[i], rows[i]), in pixels, taking the image to be zero outside. A point that is
  /// not finite gives NaN. Each channel's results start `channel_stride` after the one before.
  virtual void sample_bilinear(const PlanarImage& image, std::span<const float> columns, std::span<const float> rows,
                               float* output, int64_t channel_stride) const = 0;
  /// Sums runs of `length` elements.
  virtual void weighted_sum(std::span<const WeightedRun<float>> runs, int64_t length, float* output) const = 0;
  virtual void weighted_sum(std::span<const WeightedRun<double>> runs, int64_t length, double* output) const = 0;
};

}  // namespace modelrun
