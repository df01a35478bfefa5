#pragma once

#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {

// PyTorch's codes for `reduction`.
inline constexpr int64_t kNoReduction = 0;
inline constexpr int64_t kMean = 1;
inline constexpr int64_t kSum = 2;

inline Tensor reduce_losses(const Tensor& losses, int64_t reduction) {
  if (reduction == kMean) return op<"aten::mean">(losses);
  MODELRUN_CHECK(reduction == kSum || reduction == kNoReduction, "{} is not a valid value for reduction", reduction);
  return reduction == kSum ? losses.sum() : losses;
}

}  // namespace modelrun
