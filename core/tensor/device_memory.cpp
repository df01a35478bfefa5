#include "core/tensor/device_memory.h"

#include "core/tensor/layout.h"

namespace modelrun {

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

}  // namespace modelrun
