#pragma once

#include "core/tensor/device_memory.h"

namespace modelrun {

// Each family of kernels is an abstract class in the header of the same name beside this one. Kernels take checked
// operands and allocated outputs on their own device, as tensors and plain structs: never a schema or a Value.
class AttentionKernels;
class ConvolutionKernels;
class ElementwiseKernels;
class FourierKernels;
class IndexingKernels;
class MatmulKernels;
class NormalizationKernels;
class PoolingKernels;
class RecurrentKernels;
class ReductionKernels;
class SamplingKernels;
class Streams;

/// The memory and kernels of one kind of device. Stateless or synchronised, so any thread may use them.
/// A backend registers itself: its source defines one object of its class, at namespace scope.
class Backend : public DeviceMemory {
 public:
  virtual const AttentionKernels& attention() const = 0;
  virtual const ConvolutionKernels& convolution() const = 0;
  virtual const ElementwiseKernels& elementwise() const = 0;
  virtual const IndexingKernels& indexing() const = 0;
  virtual const MatmulKernels& matmul() const = 0;
  virtual const NormalizationKernels& normalization() const = 0;
  virtual const PoolingKernels& pooling() const = 0;
  virtual const ReductionKernels& reduction() const = 0;
  /// Null where recurrent layers are composed of other operators.
  virtual const RecurrentKernels* recurrent() const { return nullptr; }
  /// Only the CPU has these. Their operators are not marked for any device, and so come to it.
  virtual const FourierKernels& fourier() const;
  virtual const SamplingKernels& sampling() const;
  /// Null for a device whose kernels have finished when they return.
  virtual const Streams* streams() const { return nullptr; }

  void copy_elements(const Tensor& source, const Tensor& out) const final;
  void fill_elements(const Scalar& value, const Tensor& out) const final;

 protected:
  using DeviceMemory::DeviceMemory;
  ~Backend() = default;
};

inline const Backend& backend_for(Device device) { return static_cast<const Backend&>(device_memory(device)); }

}  // namespace modelrun
