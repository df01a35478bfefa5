#pragma once

#include <modelrun/value.h>

#include "core/base/check.h"
#include "core/dispatch/context.h"

/// What layer, batch and group normalisation ask of their optional tensors.
namespace modelrun {

/// Checks the parameters' dtypes and devices, and returns the dtype of the statistics. A half input may have float32
/// parameters, and then has float32 statistics.
inline DType check_norm_parameters(const Tensor& x, std::initializer_list<const Tensor*> parameters) {
  MODELRUN_CHECK(is_floating(x.dtype()), "normalisation is not implemented for {}", x.dtype());
  DType statistics = x.dtype();
  for (const Tensor* parameter : parameters) {
    if (!parameter->defined()) continue;
    MODELRUN_CHECK(parameter->device() == x.device(),
                   "Expected all tensors to be on the same device, but found at least two devices, {} and {}!",
                   x.device(), parameter->device());
    if (parameter->dtype() == x.dtype()) continue;
    if (is_half(x.dtype()) && parameter->dtype() == DType::Float32) {
      statistics = DType::Float32;
    } else {
      MODELRUN_CHECK(current_context().converted_dtype && is_floating(parameter->dtype()),
                     "expected parameters of dtype {}, but found {}", x.dtype(), parameter->dtype());
    }
  }
  return statistics;
}

}  // namespace modelrun
