#include "backends/gpu/through_cpu.h"

#include "core/dispatch/context.h"
#include "core/tensor/device_memory.h"

namespace modelrun::gpu {
namespace {

Tensor bytes_of(const Tensor& tensor) {
  return {tensor.storage(), DType::UInt8, {static_cast<int64_t>(tensor.storage()->size())}, {1}};
}

}  // namespace

ThroughCpu::ThroughCpu() { count_event(&Counters::host_fallbacks); }

const Tensor& ThroughCpu::read(const Tensor& tensor) {
  if (!tensor.defined()) return copies_.emplace_back();
  return copies_.emplace_back(bytes_of(tensor).to(Device()).storage(), tensor.dtype(), tensor.sizes(), tensor.strides(),
                              tensor.storage_offset());
}

const Tensor& ThroughCpu::written(const Tensor& tensor) {
  target_ = tensor;
  return result_ = read(tensor);
}

void ThroughCpu::finish() {
  device_memory(target_.device())
      .copy(target_.storage()->data(), target_.device(), result_.storage()->data(), Device(),
            result_.storage()->size());
  note_kernel(kThroughTheCpu);
}

void note_gpu_kernel(std::string_view name, double flops) {
  const Context& context = current_context();
  note_kernel(context.kernel == kThroughTheCpu ? kThroughTheCpu : name, flops);
}

}  // namespace modelrun::gpu
