#pragma once

#include <modelrun/tensor.h>

/// Products that the tiles suit badly. The operands are as MatmulKernels::multiply() takes them.
namespace modelrun::cpu {

/// Multiplies a batch of float32 or float64 matrices that would each fill a corner of one tile, and says if it did.
bool multiply_if_tiny(const Tensor& a, const Tensor& b, const Tensor& out);

/// As one real product of twice the depth and twice the columns.
void multiply_complex(const Tensor& a, const Tensor& b, const Tensor& out);

}  // namespace modelrun::cpu
