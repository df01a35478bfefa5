#pragma once

#include <optional>

#include "backends/convolution.h"
#include "backends/gpu/problems.h"

namespace modelrun::gpu {

/// The convolution as cuDNN takes it, with no fusion. One over a single axis gains a height of 1.
/// Empty if cuDNN has no way to say its padding.
std::optional<ConvolutionProblem> describe_convolution(DType dtype, const Shape& input, const Shape& weight,
                                                       const Shape& output, const ConvolutionGeometry& geometry);

}  // namespace modelrun::gpu
