#pragma once

#include "backends/matmul.h"

namespace modelrun {

/// A product with a constant weight, and the steps that were fused after it. modelrun::packed_linear takes one as an
/// opaque constant. Immutable once the pass has built it.
struct LinearLayer final : RefCounted {
  /// [outputs, inputs], as aten::linear takes it. Only an int8 layer has `scales`.
  Tensor weight;
  Tensor scales;
  /// Undefined, or contiguous [outputs].
  Tensor bias;
  Ref<PackedWeight> packed;
  /// Whether the input must be a matrix, as for addmm.
  bool needs_matrix = false;
  Activation activation;
  bool residual_last = false;
  /// Whether the residual was added in place, so that the sum keeps the product's dtype and sizes.
  bool adds_in_place = false;

  /// Whether the residual was the sum's first operand, whose strides the sum then follows.
  bool residual_first = false;

  /// What the layer computes in.
  DType dtype() const { return scales.defined() ? scales.dtype() : weight.dtype(); }
};

}  // namespace modelrun
