#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// The dtype in which a product combines two operands: theirs, or in a converted module the wider of two float dtypes.
/// Empty if PyTorch would refuse the pair.
std::optional<DType> product_dtype(DType a, DType b);

/// Whether the backends' fused kernels, which sum in float32, take this dtype.
constexpr bool sums_in_float32(DType dtype) { return dtype == DType::Float32 || is_half(dtype); }

/// Views or copies [..., depth] as [rows, depth]. Unlike a reshape with -1, it takes an empty tensor.
Tensor as_rows(const Tensor& tensor);

}  // namespace modelrun
