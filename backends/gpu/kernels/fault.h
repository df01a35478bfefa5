#pragma once

#include "backends/gpu/kernels/elements.h"

namespace modelrun::gpu {

/// The first index that a kernel found out of bounds.
struct BadIndex {
  int64_t position;
  int64_t dim;
  int64_t size;
  bool found;
};

/// How kernels fail. Once one has, those that could write a module's state do nothing until the host has seen it.
struct Fault {
  /// On the device, where it is cheap for kernels to read. Null while no kernel that can fail has been launched.
  unsigned* is_raised = nullptr;
  /// On the host, where it is cheap for the host to read.
  BadIndex* report = nullptr;

  MODELRUN_DEVICE bool halts() const { return is_raised != nullptr && *is_raised != 0; }

  MODELRUN_DEVICE void raise(int64_t position, int64_t dim, int64_t size) const {
    if (compare_and_swap(is_raised, 0U, 1U) == 0) *report = {position, dim, size, true};
  }
};

}  // namespace modelrun::gpu
