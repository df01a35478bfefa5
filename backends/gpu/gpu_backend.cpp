#include "backends/gpu/gpu_backend.h"

#include "backends/gpu/stream.h"

namespace modelrun::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  const AttentionKernels& attention() const override { return attention_kernels(); }
  const ConvolutionKernels& convolution() const override { return convolution_kernels(); }
  const ElementwiseKernels& elementwise() const override { return elementwise_kernels(); }
  const IndexingKernels& indexing() const override { return indexing_kernels(); }
  const MatmulKernels& matmul() const override { return matmul_kernels(); }
  const NormalizationKernels& normalization() const override { return normalization_kernels(); }
  const PoolingKernels& pooling() const override { return pooling_kernels(); }
  const ReductionKernels& reduction() const override { return reduction_kernels(); }
};

Allocator::Lease* current_lease(Device device) {
  Stream* stream = Stream::current();
  return stream != nullptr && stream->device() == device ? &stream->lease() : nullptr;
}

class GpuMemory final : public DeviceMemory {
 public:
  void* allocate(size_t bytes, Device device) override {
    return DeviceState::of(device).allocator.allocate(bytes, current_lease(device));
  }

  void free(void* block, size_t /*bytes*/, Device device) noexcept override {
    DeviceState::of(device).allocator.free(block, current_lease(device));
  }

  void copy(void* destination, Device to, const void* source, Device from, size_t bytes) override {
    if (bytes == 0) return;
    // Between two GPUs, with_stream() first finishes whatever the thread has under way on the other.
    with_stream(to.is_cpu() ? from : to, [&](Stream& stream) { stream.transfer(destination, source, bytes); });
  }

  void run_on_stream(Device device, FunctionRef<void()> work) override {
    with_stream(device, [&](Stream& /*stream*/) { work(); });
  }
};

}  // namespace

const Backend& backend() {
  static const GpuBackend instance;
  return instance;
}

DeviceMemory& memory() {
  // Never destroyed: tensors in static variables are freed later.
  static auto& instance = *new GpuMemory;
  return instance;
}

}  // namespace modelrun::gpu
