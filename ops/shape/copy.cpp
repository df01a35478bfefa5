// Tensor::copy_ and Tensor::fill_, on which every other way to copy, convert or fill a tensor stands.

#include "backends/backend.h"
#include "backends/elementwise.h"
#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/device_memory.h"
#include "core/tensor/layout.h"
#include "ops/creation/fill_value.h"
#include "ops/support/overlap.h"

namespace modelrun {

const Tensor& Tensor::copy_(const Tensor& source) const {
  if (autograd::is_recorded(*this) || autograd::is_recorded(source)) {
    invoke<"aten::copy_">(*this, source);
    return *this;
  }
  if (source.sizes() != sizes()) {
    const Shape broadcast = broadcast_sizes(sizes(), source.sizes());
    MODELRUN_CHECK(broadcast == sizes(), "output with shape {} doesn't match the broadcast shape {}", sizes(),
                   broadcast);
  }
  if (is_same(source)) return *this;
  check_no_internal_overlap(*this);
  storage()->begin_write();
  if (source.device() != device()) {
    copy_between_devices(*this, source);
    return *this;
  }
  const Overlap overlap = overlap_between(*this, source);
  if (overlap == Overlap::Exact && source.dtype() == dtype()) return *this;
  backend_for(device()).elementwise().copy(overlap == Overlap::None ? source : source.clone(), *this);
  return *this;
}

const Tensor& Tensor::fill_(const Scalar& value) const {
  if (autograd::is_recorded(*this)) {
    invoke<"aten::fill_.Scalar">(*this, value);
    return *this;
  }
  const Scalar fitting = fill_value(value, dtype());
  storage()->begin_write();
  backend_for(device()).elementwise().fill(fitting, *this);
  return *this;
}

}  // namespace modelrun
