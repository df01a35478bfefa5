#pragma once

#include "backends/convolution.h"

/// What the convolution operators, their gradients and their fused form share.
namespace modelrun {

/// Checks PyTorch's parameters against a weight, and repeats those that are given once for all dimensions.
ConvolutionGeometry convolution_geometry(const Shape& weight_sizes, const Shape& stride, const Shape& padding,
                                         const Shape& dilation, bool transposed, const Shape& output_padding,
                                         int64_t groups);
/// The same for padding="valid" and padding="same".
ConvolutionGeometry convolution_geometry(const Shape& weight_sizes, const Shape& stride, std::string_view padding,
                                         const Shape& dilation, int64_t groups);

int64_t convolution_output_channels(const Shape& weight_sizes, const ConvolutionGeometry& geometry);
/// Throws unless a batched input of `input_sizes` suits the weight.
Shape convolution_output_sizes(const Shape& input_sizes, const Shape& weight_sizes,
                               const ConvolutionGeometry& geometry);

/// Whether ConvolutionKernels take this case.
bool has_convolution_kernel(DType dtype, const ConvolutionGeometry& geometry);
/// Whether PyTorch's result is channels-last. Otherwise it is contiguous.
bool convolves_to_channels_last(const Tensor& input, const Tensor& weight);

/// aten::convolution after convolution_geometry(). `bias` may be undefined.
Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvolutionGeometry& geometry);

/// Any dtype that has a matrix product, and any geometry. The operands are checked, and `output` has their dtype.
void convolve_by_matmul(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                        const Tensor& output);
/// The gradient for the weight of a convolution that is not transposed.
Tensor convolution_weight_gradient(const Tensor& output_gradient, const Tensor& input, const Shape& weight_sizes,
                                   const ConvolutionGeometry& geometry);

}  // namespace modelrun
