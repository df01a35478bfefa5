#pragma once

#include "backends/indexing.h"

namespace modelrun::cpu {

/// As IndexingKernels describes it. Of equal elements, it selects the ones that PyTorch does on a CPU.
void argsort(const Tensor& order, const Tensor& rows, bool descending, Selection selection);

}  // namespace modelrun::cpu
