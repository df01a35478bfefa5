#pragma once

#include <algorithm>
#include <cmath>

#include "core/dispatch/context.h"

namespace modelrun {

/// The number to write into a tensor of `dtype` for `value`. One that does not fit is an error, as in PyTorch,
/// unless the module was converted to half precision: its program then has float32's limits baked into its masks.
inline Scalar fill_value(const Scalar& value, DType dtype) {
  if (is_half(dtype) && current_context().converted_dtype && !value.is_complex() && std::isfinite(value.to_double())) {
    const double limit = dtype == DType::Float16 ? 0x1.ffcp15 : 0x1.fep127;
    return std::clamp(value.to_double(), -limit, limit);
  }
  value.check_fits(dtype);
  return value;
}

}  // namespace modelrun
