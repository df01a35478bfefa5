#include "backends/gpu/gpu_backend.h"

#include "backends/gpu/stream.h"

namespace modelrun::gpu {
namespace {

Allocator::Lease* current_lease(Device device) {
  Stream* stream = Stream::current();
  return stream != nullptr && stream->device() == device ? &stream->lease() : nullptr;
}

/// It serves every GPU, and throws when given one that cannot be used.
class GpuBackend final : public Backend, public Streams {
 public:
  GpuBackend() noexcept : Backend(DeviceType::Cuda) {}

  const AttentionKernels& attention() const override { return attention_kernels(); }
  const ConvolutionKernels& convolution() const override { return convolution_kernels(); }
  const ElementwiseKernels& elementwise() const override { return elementwise_kernels(); }
  const IndexingKernels& indexing() const override { return indexing_kernels(); }
  const MatmulKernels& matmul() const override { return matmul_kernels(); }
  const NormalizationKernels& normalization() const override { return normalization_kernels(); }
  const PoolingKernels& pooling() const override { return pooling_kernels(); }
  const ReductionKernels& reduction() const override { return reduction_kernels(); }
  const Streams* streams() const override { return this; }

  void* allocate(size_t bytes, Device device) const override {
    return DeviceState::of(device).allocator.allocate(bytes, current_lease(device));
  }

  void free(void* block, size_t /*bytes*/, Device device) const noexcept override {
    DeviceState::of(device).allocator.free(block, current_lease(device));
  }

  void copy(void* destination, Device to, const void* source, Device from, size_t bytes) const override {
    if (bytes == 0) return;
    // Between two GPUs, with_stream() first finishes whatever the thread has under way on the other.
    with_stream(to.is_cpu() ? from : to, [&](Stream& stream) { stream.transfer(destination, source, bytes); });
  }

  void run_on_stream(Device device, FunctionRef<void()> work) const override {
    with_stream(device, [&](Stream& /*stream*/) { work(); });
  }

  size_t memory_bytes(Device device) const override {
    return DeviceState::of(device).driver.memory_bytes(device.index());
  }

  std::unique_ptr<Recording> capture(Device device, FunctionRef<void()> work) const override {
    std::unique_ptr<Recording> recording;
    with_stream(device, [&](Stream& stream) { recording = stream.capture(work); });
    return recording;
  }

  uint64_t faults_met() const override { return Stream::faults_met(); }
  void* suspend() const override { return Stream::suspend(); }
  void resume(void* stream) const noexcept override { Stream::resume(static_cast<Stream*>(stream)); }
};

const GpuBackend backend;

}  // namespace
}  // namespace modelrun::gpu
