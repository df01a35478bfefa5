#pragma once

#include "backends/indexing.h"

/// As IndexingKernels describes them.
namespace modelrun::cpu {

void gather(const Tensor& out, const Tensor& source, std::span<const Subscript> subscripts);
void scatter(const Tensor& target, const Tensor& values, std::span<const Subscript> subscripts, Combine combine);

}  // namespace modelrun::cpu
