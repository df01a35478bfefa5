#include "backends/gpu/convolution_layout.h"

namespace modelrun::gpu {

std::optional<ConvolutionProblem> describe_convolution(DType dtype, const Shape& input, const Shape& weight,
                                                       const Shape& output, const ConvolutionGeometry& geometry) {
  const size_t axes = geometry.stride.size();
  const size_t added = axes == 1 ? 1 : 0;
  ConvolutionProblem problem{.dtype = dtype,
                             .rank = 2 + added + axes,
                             .input = {input[0], input[1], 1},
                             .weight = {weight[0], weight[1], 1},
                             .output = {output[0], output[1], 1},
                             .stride = {1},
                             .dilation = {1},
                             .transposed = geometry.transposed};
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t padding = geometry.padding[axis];
    int64_t end_padding = geometry.end_padding[axis];
    if (geometry.transposed) {
      // The plain convolution rounds its size down, so any padding less than a stride above this gives the same.
      const bool may_be_even = padding >= end_padding && padding - end_padding < geometry.stride[axis];
      end_padding = may_be_even ? padding : std::max<int64_t>(end_padding, 0);
    }
    if (padding < 0 || end_padding < 0) return std::nullopt;
    const size_t place = added + axis;
    problem.input[2 + place] = input[2 + axis];
    problem.weight[2 + place] = weight[2 + axis];
    problem.output[2 + place] = output[2 + axis];
    problem.stride[place] = geometry.stride[axis];
    problem.dilation[place] = geometry.dilation[axis];
    problem.padding[place] = padding;
    problem.end_padding[place] = end_padding;
  }
  return problem;
}

}  // namespace modelrun::gpu
