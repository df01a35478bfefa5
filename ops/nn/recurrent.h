#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// How many sequences are still running at each step of a packed sequence with `rows` rows. Throws unless they are
/// positive, never grow, and add up to that.
Shape read_batch_sizes(const Tensor& batch_sizes, int64_t rows);

}  // namespace modelrun
