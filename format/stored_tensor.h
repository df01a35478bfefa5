#pragma once

#include <modelrun/tensor.h>

#include "core/base/check.h"
#include "format/limits.h"

namespace modelrun::format {

/// Throws if a tensor from a file describes far more elements than it stores, since work follows the description.
inline void check_repeated_bytes(const Tensor& tensor) {
  uint64_t described = tensor.element_size();
  for (const int64_t size : tensor.sizes()) described *= std::max<int64_t>(size, 1);
  MODELRUN_CHECK(described <= tensor.storage()->size() + kMaxRepeatedBytes,
                 "its sizes {} describe over {} MiB more than its storage holds", tensor.sizes(),
                 kMaxRepeatedBytes / kMebibyte);
}

}  // namespace modelrun::format
