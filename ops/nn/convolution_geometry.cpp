#include <algorithm>

#include "core/base/check.h"
#include "ops/nn/convolution.h"

namespace modelrun {
namespace {

Shape for_each_axis(const Shape& values, size_t axes, std::string_view name) {
  if (values.size() == 1) return Shape::filled(axes, values[0]);
  MODELRUN_CHECK(values.size() == axes,
                 "expected {0} to be a single integer value or a list of {1} values to match the convolution "
                 "dimensions, but got {0}={2}",
                 name, axes, values);
  return values;
}

bool all_at_least(const Shape& values, int64_t least) {
  return std::ranges::all_of(values, [least](int64_t value) { return value >= least; });
}

/// How many inputs lie from a window's first tap to its last.
int64_t window_extent(const Shape& weight_sizes, const ConvolutionGeometry& geometry, size_t axis) {
  return checked_add(checked_mul(weight_sizes[axis + 2] - 1, geometry.dilation[axis]), 1);
}

}  // namespace

ConvolutionGeometry convolution_geometry(const Shape& weight_sizes, const Shape& stride, const Shape& padding,
                                         const Shape& dilation, bool transposed, const Shape& output_padding,
                                         int64_t groups) {
  MODELRUN_CHECK(weight_sizes.size() >= 3, "weight should have at least three dimensions");
  MODELRUN_CHECK(weight_sizes.size() <= 5, "convolution takes 1 to 3 spatial dimensions, but got weight of size {}",
                 weight_sizes);
  MODELRUN_CHECK(groups > 0, "non-positive groups is not supported");
  const size_t axes = weight_sizes.size() - 2;
  ConvolutionGeometry geometry{.stride = for_each_axis(stride, axes, "stride"),
                               .padding = for_each_axis(padding, axes, "padding"),
                               .dilation = for_each_axis(dilation, axes, "dilation"),
                               .groups = groups,
                               .transposed = transposed};
  const Shape extra = for_each_axis(output_padding, axes, "output_padding");
  MODELRUN_CHECK(all_at_least(geometry.padding, 0), "negative padding is not supported");
  MODELRUN_CHECK(all_at_least(extra, 0), "negative output_padding is not supported");
  MODELRUN_CHECK(all_at_least(geometry.stride, 1), "non-positive stride is not supported");
  MODELRUN_CHECK(all_at_least(geometry.dilation, 1), "dilation should be greater than zero");
  MODELRUN_CHECK(weight_sizes[0] >= groups,
                 "Given groups={0}, expected weight to be at least {0} at dimension 0, but got weight of size {1} "
                 "instead",
                 groups, weight_sizes);
  MODELRUN_CHECK(weight_sizes[0] % groups == 0,
                 "Given groups={0}, expected weight to be divisible by {0} at dimension 0, but got weight of size {1} "
                 "instead",
                 groups, weight_sizes);
  MODELRUN_CHECK(all_at_least(weight_sizes.slice(2, axes + 2), 1),
                 "kernel size should be greater than zero, but got weight of size {}", weight_sizes);

  geometry.end_padding = geometry.padding;
  for (size_t axis = 0; transposed && axis < axes; ++axis) {
    MODELRUN_CHECK(extra[axis] < std::max(geometry.stride[axis], geometry.dilation[axis]),
                   "output padding must be smaller than either stride or dilation, but got output_padding={} "
                   "stride={} dilation={}",
                   extra, geometry.stride, geometry.dilation);
    geometry.end_padding[axis] -= extra[axis];
  }
  return geometry;
}

ConvolutionGeometry convolution_geometry(const Shape& weight_sizes, const Shape& stride, std::string_view padding,
                                         const Shape& dilation, int64_t groups) {
  MODELRUN_CHECK(padding == "valid" || padding == "same", "Invalid padding string: '{}'", padding);
  ConvolutionGeometry geometry = convolution_geometry(weight_sizes, stride, Shape{0}, dilation, false, {0}, groups);
  for (size_t axis = 0; padding == "same" && axis < geometry.stride.size(); ++axis) {
    MODELRUN_CHECK(geometry.stride[axis] == 1, "padding='same' is not supported for strided convolutions");
    const int64_t total = window_extent(weight_sizes, geometry, axis) - 1;
    geometry.padding[axis] = total / 2;
    geometry.end_padding[axis] = total - total / 2;
  }
  return geometry;
}

int64_t convolution_output_channels(const Shape& weight_sizes, const ConvolutionGeometry& geometry) {
  return geometry.transposed ? checked_mul(weight_sizes[1], geometry.groups) : weight_sizes[0];
}

Shape convolution_output_sizes(const Shape& input_sizes, const Shape& weight_sizes,
                               const ConvolutionGeometry& geometry) {
  MODELRUN_CHECK(input_sizes.size() == weight_sizes.size(),
                 "Expected {0}-dimensional input for {0}-dimensional weight {1}, but got {2}-dimensional input of size "
                 "{3} instead",
                 weight_sizes.size(), weight_sizes, input_sizes.size(), input_sizes);
  const int64_t channels = geometry.transposed ? weight_sizes[0] : checked_mul(weight_sizes[1], geometry.groups);
  MODELRUN_CHECK(input_sizes[1] == channels,
                 "Given {}={}, weight of size {}, expected input{} to have {} channels, but got {} channels instead",
                 geometry.transposed ? "transposed" : "groups", geometry.transposed ? 1 : geometry.groups, weight_sizes,
                 input_sizes, channels, input_sizes[1]);

  // PyTorch gives no output channels for no input channels.
  Shape sizes{input_sizes[0], channels == 0 ? 0 : convolution_output_channels(weight_sizes, geometry)};
  for (size_t axis = 0; axis < geometry.stride.size(); ++axis) {
    const int64_t size = input_sizes[axis + 2];
    const int64_t extent = window_extent(weight_sizes, geometry, axis);
    const int64_t padding = checked_add(geometry.padding[axis], geometry.end_padding[axis]);
    if (geometry.transposed) {
      sizes.push_back(checked_add(checked_add(checked_mul(size - 1, geometry.stride[axis]), extent), -padding));
      MODELRUN_CHECK(sizes.back() > 0, "Given input size {}, calculated output size {}. Output size is too small",
                     input_sizes, sizes.back());
    } else {
      const int64_t padded = checked_add(size, padding);
      MODELRUN_CHECK(padded >= extent,
                     "Calculated padded input size {} and kernel size {} in dimension {}. Kernel size can't be greater "
                     "than actual input size",
                     padded, extent, axis + 2);
      sizes.push_back((padded - extent) / geometry.stride[axis] + 1);
    }
    MODELRUN_CHECK(size > 0 || input_sizes[0] == 0 || channels == 0,
                   "Only zero batch or zero channel inputs are supported, but got input shape: {}", input_sizes);
  }
  return sizes;
}

bool has_convolution_kernel(DType dtype, const ConvolutionGeometry& geometry) {
  // Kernel libraries do their index arithmetic in 32 bits.
  constexpr int64_t kMaxStep = 1 << 20;
  for (size_t axis = 0; axis < geometry.stride.size(); ++axis) {
    if (geometry.end_padding[axis] <= -geometry.stride[axis]) return false;
    if (std::max({geometry.stride[axis], geometry.dilation[axis], geometry.padding[axis], geometry.end_padding[axis]}) >
        kMaxStep) {
      return false;
    }
  }
  return dtype == DType::Float32 || is_half(dtype);
}

}  // namespace modelrun
