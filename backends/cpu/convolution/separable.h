#pragma once

#include "backends/convolution.h"

namespace modelrun::cpu::convolution {

/// ConvolutionKernels::run_chain() for a depthwise convolution with a dense one before it, a pointwise one after it,
/// or both. They take turns on bands of rows, so the wide images between them never leave a core's cache.
bool run_separable(const Tensor& input, std::span<const ConvolutionStage> stages, const Tensor& output);

}  // namespace modelrun::cpu::convolution
