#pragma once

#include "backends/matmul.h"
#include "ops/fused/fused_layer.h"

namespace modelrun {

/// For modelrun::packed_linear. The weight is [outputs, inputs], as aten::linear takes it, and so are the scales.
struct LinearLayer final : FusedLayer {
  WeightFormat format;
  /// Only for a quantized format.
  Tensor scales;
  /// Whether the input must be a matrix, as for addmm.
  bool needs_matrix = false;
  /// The layer that takes the gradient back. Only in code that is differentiated.
  Ref<LinearLayer> transposed;

  /// What the layer computes in.
  DType dtype() const { return format.is_quantized() ? scales.dtype() : weight.dtype(); }
  Ref<PackedWeight> packed() const;
};

}  // namespace modelrun
