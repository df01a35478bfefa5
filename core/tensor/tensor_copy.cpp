// Tensor::copy_ and Tensor::fill_, on which every other way to copy, convert or fill a tensor stands.

#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/device_memory.h"
#include "core/tensor/fill_value.h"
#include "core/tensor/layout.h"
#include "core/tensor/overlap.h"

namespace modelrun {
namespace {

void copy_between_devices(const Tensor& destination, const Tensor& source) {
  const Tensor dense = is_dense(source) ? source : source.contiguous();
  const bool same_layout = destination.dtype() == dense.dtype() && destination.sizes() == dense.sizes() &&
                           destination.strides() == dense.strides();
  const Tensor arrived =
      same_layout ? destination : empty_strided(dense.sizes(), dense.strides(), dense.dtype(), destination.device());
  arrived.storage()->begin_write();
  device_memory(source.device().is_cpu() ? destination.device() : source.device())
      .copy(arrived.raw_data(), arrived.device(), dense.raw_data(), dense.device(), dense.nbytes());
  if (!same_layout) destination.copy_(arrived);
}

}  // namespace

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
  device_memory(device()).copy_elements(overlap == Overlap::None ? source : source.clone(), *this);
  return *this;
}

const Tensor& Tensor::fill_(const Scalar& value) const {
  if (autograd::is_recorded(*this)) {
    invoke<"aten::fill_.Scalar">(*this, value);
    return *this;
  }
  const Scalar fitting = fill_value(value, dtype());
  storage()->begin_write();
  device_memory(device()).fill_elements(fitting, *this);
  return *this;
}

}  // namespace modelrun
