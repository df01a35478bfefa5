#pragma once

#include "backends/matmul.h"
#include "ops/fused/fused_layer.h"

namespace modelrun {

/// For modelrun::packed_linear. The weight is [outputs, inputs], as aten::linear takes it.
struct LinearLayer final : FusedLayer {
  /// Whether the input must be a matrix, as for addmm.
  bool needs_matrix = false;
  /// Whether the result may be contiguous although the residual, whose order PyTorch's sum would take, is not.
  bool takes_any_residual = false;
  /// The layer that takes the gradient back. Only in code that is differentiated.
  Ref<LinearLayer> transposed;
  /// In the first of some siblings whose results may be slices of one tensor: their weights and biases, end to end.
  Ref<CachedWeight> joined_cache;
  Tensor joined_bias;

  Ref<PackedWeight> packed() const;
};

}  // namespace modelrun
