#pragma once

#include <modelrun/tensor.h>

#include <span>

namespace modelrun::cpu {

/// ElementwiseKernels::concatenate().
bool concatenate_rows(std::span<const Tensor> parts, int64_t dim, const Tensor& out);

}  // namespace modelrun::cpu
