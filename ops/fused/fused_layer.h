#pragma once

#include "backends/epilogue.h"
#include "ops/fused/cached_weight.h"
#include "ops/fused/fallback.h"
#include "ops/quantized/stored_weight.h"

namespace modelrun {

/// A product or convolution with a constant weight, and the operators that it absorbed. A fused operator takes one as
/// an opaque constant. Immutable once the pass has built it.
struct FusedLayer : RefCounted {
  /// As the layer's own operator takes it.
  StoredWeight weight;
  Ref<CachedWeight> cache;
  /// With no residual.
  Epilogue epilogue;
  Fallback fallback;
  /// Which step of the fallback adds a residual, if any does.
  std::optional<size_t> sum_step;

  /// The kernel's share of a call. `residual` is undefined if there is none, or if the kernel cannot take it.
  Epilogue epilogue_with(Tensor residual) const {
    Epilogue share = epilogue;
    if (sum_step && !residual.defined() && !epilogue.residual_last) share.activation = {};
    share.residual = std::move(residual);
    return share;
  }

  /// Runs whatever steps that share left out on the kernel's `result`.
  Value complete(Call call, const Epilogue& share, Tensor result) const {
    if (!sum_step || share.residual.defined()) return result;
    ValueList registers = fallback.registers_for(call, call.argument_count());
    registers[fallback.steps[*sum_step - 1].results[0]] = std::move(result);
    return fallback.run(std::move(registers), *sum_step);
  }
};

/// Whether `value` is a tensor of the dtype and device of another, or of a weight.
bool is_like(const Value& value, const auto& other) {
  return value.is_tensor() && value.to_tensor().dtype() == other.dtype() &&
         value.to_tensor().device() == other.device();
}

}  // namespace modelrun
