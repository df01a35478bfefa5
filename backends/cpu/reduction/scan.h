#pragma once

#include "backends/reduction.h"

/// Walks along an axis in order, on the call's threads. The tensors are contiguous, in a compute dtype, and not empty.
namespace modelrun::cpu {

void locate_values(const Tensor& input, Axis axis, const Tensor& values, const Tensor& indices);
void scan_along(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out);

}  // namespace modelrun::cpu
