#pragma once

#include <modelrun/tensor.h>

/// What an operator must know before it writes one tensor while it reads another.
namespace modelrun {

enum class Overlap : uint8_t {
  None,
  /// Each element is read from the very place where it is written.
  Exact,
  /// Their ranges of memory meet in some other way.
  Partial,
};

Overlap overlap_between(const Tensor& a, const Tensor& b);

/// Throws PyTorch's message if `target` is expanded, so that several of its elements are one place.
void check_no_internal_overlap(const Tensor& target);

}  // namespace modelrun
