#pragma once

#include "backends/epilogue.h"

namespace modelrun {

/// Applies `activation` through the operator that it stands for, for a fused operator's unfused path.
Tensor activated(const Tensor& input, const Activation& activation);

}  // namespace modelrun
