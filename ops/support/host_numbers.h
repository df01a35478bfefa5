#pragma once

#include <modelrun/tensor.h>

#include <cmath>

#include "core/base/check.h"

/// For rare operators that loop over host memory: two compute types hold every real dtype exactly.
namespace modelrun {

/// A contiguous copy on the CPU, or the tensor itself, as float64 or int64.
inline Tensor widened_on_host(const Tensor& tensor) {
  MODELRUN_CHECK(!is_complex(tensor.dtype()), "complex numbers have no order");
  return tensor.to(Device()).to(is_floating(tensor.dtype()) ? DType::Float64 : DType::Int64).contiguous();
}

/// The elements of a contiguous tensor on the CPU.
template <class T>
std::span<T> elements_of(const Tensor& tensor) {
  return {tensor.data<T>(), static_cast<size_t>(tensor.numel())};
}

/// A strict weak order, which `<` is not: NaN is the greatest value.
template <class T>
bool sorts_before(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

}  // namespace modelrun
