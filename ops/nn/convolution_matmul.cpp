// Convolution as matrix products over unfolded windows, an image at a time so that memory does not grow with the batch.
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "ops/nn/convolution.h"

namespace modelrun {
namespace {

Shape spatial_sizes(const Shape& sizes) { return sizes.slice(2, sizes.size()); }

/// Zeros for one image of `batch`, [channels, spatial...], grown by the padding that is positive.
Tensor padded_zeros(const Tensor& batch, const ConvolutionGeometry& geometry) {
  Shape sizes = batch.sizes().slice(1, batch.sizes().size());
  for (size_t axis = 0; axis < geometry.padding.size(); ++axis) {
    sizes[axis + 1] += geometry.padding[axis] + std::max<int64_t>(geometry.end_padding[axis], 0);
  }
  return zeros(sizes, batch.dtype(), batch.device());
}

/// The part of padded_zeros() that the image itself takes.
Tensor interior(Tensor padded, const Tensor& batch, const ConvolutionGeometry& geometry) {
  for (size_t axis = 0; axis < geometry.padding.size(); ++axis) {
    padded = padded.narrow(static_cast<int64_t>(axis) + 1, geometry.padding[axis], batch.sizes()[axis + 2]);
  }
  return padded;
}

/// A view of a padded image as [channels, kernel..., positions...].
Tensor windows(const Tensor& padded, const Shape& kernel, const Shape& positions, const ConvolutionGeometry& geometry) {
  Shape sizes{padded.size(0)};
  Shape strides{padded.stride(0)};
  const auto add_axes = [&](const Shape& counts, const Shape& steps) {
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      sizes.push_back(counts[axis]);
      strides.push_back(counts[axis] == 1 ? 1 : padded.strides()[axis + 1] * steps[axis]);
    }
  };
  add_axes(kernel, geometry.dilation);
  add_axes(positions, geometry.stride);
  return padded.as_strided(sizes, strides);
}

/// Calls visit(image, columns), with columns of [groups, channels of a group * taps, positions].
template <class Visit>
void for_each_unfolded(const Tensor& input, const Shape& kernel, const Shape& positions,
                       const ConvolutionGeometry& geometry, const Visit& visit) {
  const Tensor padded = padded_zeros(input, geometry);
  for (int64_t image = 0; image < input.size(0); ++image) {
    check_interrupt();
    interior(padded, input, geometry).copy_(input.select(0, image));
    visit(image, windows(padded, kernel, positions, geometry).reshape({geometry.groups, -1, positions.product()}));
  }
}

/// Adds `source` to `target`, windows() of which no two positions overlap while the first `axes` taps stay fixed.
void add_tap_by_tap(const Tensor& target, const Tensor& source, size_t axes) {
  if (axes == 0) {
    invoke<"aten::add_.Tensor">(target, source);
    return;
  }
  for (int64_t tap = 0; tap < target.size(1); ++tap) {
    add_tap_by_tap(target.select(1, tap), source.select(1, tap), axes - 1);
  }
}

/// [rows, rest...] as [groups, rows of a group, rest].
Tensor by_group(const Tensor& tensor, int64_t groups) { return tensor.reshape({groups, tensor.size(0) / groups, -1}); }

void convolve_transposed(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                         const Tensor& output) {
  const Shape kernel = spatial_sizes(weight.sizes());
  const Tensor matrices = by_group(weight, geometry.groups).transpose(1, 2);
  for (int64_t image = 0; image < input.size(0); ++image) {
    check_interrupt();
    const Tensor padded = padded_zeros(output, geometry);
    const Tensor target = windows(padded, kernel, spatial_sizes(input.sizes()), geometry);
    const Tensor columns = op<"aten::bmm">(matrices, by_group(input.select(0, image), geometry.groups));
    add_tap_by_tap(target, columns.reshape(target.sizes()), kernel.size());
    output.select(0, image).copy_(interior(padded, output, geometry));
  }
}

}  // namespace

void convolve_by_matmul(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                        const Tensor& output) {
  if (geometry.transposed) {
    convolve_transposed(input, weight, geometry, output);
    return;
  }
  const Tensor matrices = by_group(weight, geometry.groups);
  for_each_unfolded(input, spatial_sizes(weight.sizes()), spatial_sizes(output.sizes()), geometry,
                    [&](int64_t image, const Tensor& columns) {
                      const Tensor target = output.select(0, image);
                      target.copy_(op<"aten::bmm">(matrices, columns).reshape(target.sizes()));
                    });
}

Tensor convolution_weight_gradient(const Tensor& output_gradient, const Tensor& input, const Shape& weight_sizes,
                                   const ConvolutionGeometry& geometry) {
  const DType wide = is_half(input.dtype()) ? DType::Float32 : input.dtype();
  const Tensor gradient = zeros(weight_sizes, wide, input.device());
  if (input.numel() == 0 || output_gradient.numel() == 0) return gradient.to(input.dtype());
  for_each_unfolded(input.to(wide), spatial_sizes(weight_sizes), spatial_sizes(output_gradient.sizes()), geometry,
                    [&](int64_t image, const Tensor& columns) {
                      const Tensor rows = by_group(output_gradient.select(0, image).to(wide), geometry.groups);
                      const Tensor term = op<"aten::bmm">(rows, columns.transpose(1, 2));
                      invoke<"aten::add_.Tensor">(gradient, term.reshape(weight_sizes));
                    });
  return gradient.to(input.dtype());
}

}  // namespace modelrun
