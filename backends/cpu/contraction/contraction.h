#pragma once

#include <modelrun/tensor.h>

namespace modelrun::cpu {

/// ReductionKernels::sum_products(). The factors may also have a lower rank.
bool sum_products(const Tensor& a, const Tensor& b, const Tensor& out);

}  // namespace modelrun::cpu
