#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

// Each family of kernels is an abstract class in the header of the same name beside this one. Kernels take checked
// operands and allocated outputs on their own device, as tensors and plain structs: never a schema or a Value.
class AttentionKernels;
class ConvolutionKernels;
class ElementwiseKernels;
class IndexingKernels;
class MatmulKernels;
class NormalizationKernels;
class PoolingKernels;
class ReductionKernels;

/// The kernels of one kind of device. Stateless or synchronised, so any thread may use them.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const AttentionKernels& attention() const = 0;
  virtual const ConvolutionKernels& convolution() const = 0;
  virtual const ElementwiseKernels& elementwise() const = 0;
  virtual const IndexingKernels& indexing() const = 0;
  virtual const MatmulKernels& matmul() const = 0;
  virtual const NormalizationKernels& normalization() const = 0;
  virtual const PoolingKernels& pooling() const = 0;
  virtual const ReductionKernels& reduction() const = 0;
};

/// Throws if the device cannot be used.
const Backend& backend_for(Device device);

}  // namespace modelrun
