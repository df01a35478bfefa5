#pragma once

#include "backends/convolution.h"
#include "ops/fused/fused_layer.h"

namespace modelrun {

/// For modelrun::convolve(input, fused, residual).
struct FusedConvolution final : FusedLayer {
  enum class Layout : uint8_t { ChannelsLast, Contiguous, AsPyTorch };

  /// With any explicit padding added.
  ConvolutionGeometry geometry;
  /// The scale of a batch norm, whose shift is in the bias. May be undefined.
  Tensor scale;
  Layout layout = Layout::ChannelsLast;
  /// The convolution that the input goes through first, if the two may run together. It has no residual, and its steps
  /// are in this one's fallback.
  Ref<FusedConvolution> previous;
};

}  // namespace modelrun
