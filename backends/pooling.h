#pragma once

#include <modelrun/tensor.h>

#include <algorithm>
#include <array>

#include "backends/resize_axis.h"

namespace modelrun {

/// The input positions that one output position reads along one axis: `count` of them, `dilation` apart.
struct PoolWindow {
  int64_t first;
  int64_t count;
  /// How many it would be if the padding counted.
  int64_t padded_count;
};

/// How a window slides along one axis. The defaults describe an axis that the tensor does not have.
struct PoolAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  /// The windows then divide the input evenly, and only `input` and `output` matter.
  bool adaptive = false;

  constexpr PoolWindow window(int64_t position) const {
    if (adaptive) {
      const int64_t first = position * input / output;
      const int64_t count = ((position + 1) * input + output - 1) / output - first;
      return {first, count, count};
    }
    const int64_t start = position * stride - padding;
    const int64_t skipped = taps_before(0, start);
    const int64_t count = taps_before(input, start) - skipped;
    return {count > 0 ? start + skipped * dilation : 0, count, taps_before(input + padding, start)};
  }

 private:
  constexpr int64_t taps_before(int64_t limit, int64_t start) const {
    if (limit <= start) return 0;
    return limit - start > (kernel - 1) * dilation ? kernel : (limit - start + dilation - 1) / dilation;
  }
};

/// Depth, height and width. An operator with fewer axes uses the last ones.
using PoolAxes = std::array<PoolAxis, 3>;
using ResizeAxes = std::array<ResizeAxis, 3>;

/// Says that a tensor lies densely as [planes, depth, height, width, channels]. A contiguous tensor has a plane for
/// each channel of each image, and a channels-last one has a plane for each image.
struct PlaneLayout {
  int64_t planes = 1;
  int64_t channels = 1;
};

/// What an average divides its sum by: `fixed` unless that is zero, and otherwise the size of the window.
struct PoolDivisor {
  bool counts_padding = false;
  int64_t fixed = 0;
};

/// The input positions of one output position.
struct PoolBox {
  const PoolAxes& axes;
  std::array<PoolWindow, 3> windows;

  constexpr int64_t position(int64_t z, int64_t y, int64_t x) const {
    const auto along = [&](size_t axis, int64_t tap) { return windows[axis].first + tap * axes[axis].dilation; };
    return (along(0, z) * axes[1].input + along(1, y)) * axes[2].input + along(2, x);
  }
  template <class Visit>
  constexpr void for_each_position(const Visit& visit) const {
    for (int64_t z = 0; z < windows[0].count; ++z)
      for (int64_t y = 0; y < windows[1].count; ++y)
        for (int64_t x = 0; x < windows[2].count; ++x) visit(position(z, y, x));
  }
  constexpr int64_t divisor(PoolDivisor rule) const {
    if (rule.fixed != 0) return rule.fixed;
    int64_t product = 1;
    for (const PoolWindow& window : windows) product *= rule.counts_padding ? window.padded_count : window.count;
    return product;
  }
};

/// Kernels in which each output element depends on a box of input elements in its own channel.
/// All tensors of a call have the same layout, and none is empty. Half types compute in float32.
class PoolingKernels {
 public:
  virtual ~PoolingKernels() = default;

  /// Any real dtype but bool. NaN wins. Unless `indices` is undefined, it receives each winner's position in its
  /// plane: the first of equal values, and the last NaN.
  virtual void max_pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, const Tensor& output,
                        const Tensor& indices) const = 0;
  /// Floats, and int64, whose quotient is truncated.
  virtual void average_pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, PoolDivisor divisor,
                            const Tensor& output) const = 0;
  /// Floats. Either every axis has a nearest filter or none has.
  virtual void resize(const Tensor& input, PlaneLayout layout, const ResizeAxes& axes, const Tensor& output) const = 0;
};

}  // namespace modelrun
