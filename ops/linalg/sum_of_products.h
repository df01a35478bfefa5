#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// The product of `a` and `b`, which broadcast, summed down to `sizes` without being formed. It is laid out in the
/// order of `strides`, one for each size, where that costs nothing. This is the kernel of modelrun::contract.
Tensor sum_of_products(const Tensor& a, const Tensor& b, const Shape& sizes, const Shape& strides);

/// Whether products of [rows, depth] and [depth, columns] would leave most of a matrix kernel's tile idle.
bool is_thin_product(int64_t rows, int64_t depth, int64_t columns);

}  // namespace modelrun
