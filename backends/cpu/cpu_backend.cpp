#include "backends/cpu/cpu_backend.h"

namespace modelrun::cpu {
namespace {

class CpuBackend final : public Backend {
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

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace modelrun::cpu
