#pragma once

#include <modelrun/operator.h>

#include <functional>
#include <mutex>

#include "backends/convolution.h"

namespace modelrun {

/// A constant weight that the backend prepares when it is needed. Fresh memory costs more than packing does, so the
/// first use of a large one packs into a temporary, and a model that runs once never holds a second copy of itself.
class ConvolutionWeight final : public RefCounted {
 public:
  /// `on_kept` is called once the weight itself is no longer needed.
  ConvolutionWeight(Tensor weight, Tensor scale, ConvolutionGeometry geometry, std::function<void()> on_kept);

  /// Thread-safe.
  Ref<PreparedConvolution> prepared() const;

 private:
  Tensor weight_;
  Tensor scale_;
  ConvolutionGeometry geometry_;
  std::function<void()> on_kept_;
  mutable std::mutex mutex_;
  mutable bool keeps_next_;
  mutable Ref<PreparedConvolution> kept_;
};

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
  Ref<ConvolutionWeight> scaled_weight;
  /// With no residual.
  Epilogue epilogue;
  Layout layout = Layout::ChannelsLast;
  std::vector<Step> steps;
  /// The convolution that the input goes through first, if the two may run together. It has no residual.
  Ref<FusedConvolution> previous;
};

}  // namespace modelrun
