#include "backends/cpu/cpu_backend.h"

#include <cstring>

namespace modelrun::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend() noexcept : Backend(DeviceType::Cpu) {}

  void* allocate(size_t bytes, Device /*device*/) const override { return cached_allocate(bytes); }
  void free(void* block, size_t bytes, Device /*device*/) const noexcept override { cached_free(block, bytes); }
  void copy(void* destination, Device /*to*/, const void* source, Device /*from*/, size_t bytes) const override {
    std::memcpy(destination, source, bytes);
  }

  const AttentionKernels& attention() const override { return attention_kernels(); }
  const ConvolutionKernels& convolution() const override { return convolution_kernels(); }
  const ElementwiseKernels& elementwise() const override { return elementwise_kernels(); }
  const FourierKernels& fourier() const override { return fourier_kernels(); }
  const IndexingKernels& indexing() const override { return indexing_kernels(); }
  const MatmulKernels& matmul() const override { return matmul_kernels(); }
  const NormalizationKernels& normalization() const override { return normalization_kernels(); }
  const PoolingKernels& pooling() const override { return pooling_kernels(); }
  const RecurrentKernels* recurrent() const override { return &recurrent_kernels(); }
  const ReductionKernels& reduction() const override { return reduction_kernels(); }
  const SamplingKernels& sampling() const override { return sampling_kernels(); }
};

const CpuBackend backend;

}  // namespace
}  // namespace modelrun::cpu
