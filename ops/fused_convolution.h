#pragma once

#include <modelrun/operator.h>

#include "backends/convolution.h"

namespace modelrun {

/// A convolution with constant weights, and the operators around it that it absorbed. Immutable once it is the second
/// argument of modelrun::convolve(input, fused, residual).
struct FusedConvolution final : RefCounted {
  /// One of the program's own calls, for operands that the fused kernel does not take.
  struct Step {
    const Operator* op;
    /// Constants, but for the two slots.
    std::vector<Value> arguments;
    /// Where the previous step's result goes.
    size_t value_slot;
    std::optional<size_t> residual_slot;
  };

  enum class Layout : uint8_t { ChannelsLast, Contiguous, AsPyTorch };

  Tensor weight;
  /// With any explicit padding added.
  ConvolutionGeometry geometry;
  /// Has the scale of a batch norm in it, and `epilogue.bias` the shift.
  Ref<PreparedConvolution> prepared;
  /// With no residual.
  Epilogue epilogue;
  Layout layout = Layout::ChannelsLast;
  std::vector<Step> steps;
};

}  // namespace modelrun
