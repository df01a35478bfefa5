#pragma once

#include <mutex>

#include "backends/cpu/recurrent/recurrent.h"

namespace modelrun {

/// Keeps the packed weights of one use of a recurrent operator whose weights never change. Each such operator
/// aten::X has a twin modelrun::X that takes one of these, as an opaque value, after the same arguments.
class RecurrentWeightCache final : public RefCounted {
 public:
  using Layers = CachedVector<cpu::RecurrentLayer>;

  /// Calls `pack` the first time. Thread-safe.
  template <class Pack>
  const Layers& layers(const Pack& pack) {
    const std::lock_guard lock(mutex_);
    if (layers_.empty()) layers_ = pack();
    return layers_;
  }

 private:
  std::mutex mutex_;
  Layers layers_;
};

/// How many sequences are still running at each step of a packed sequence with `rows` rows. Throws unless they are
/// positive, never grow, and add up to that.
Shape read_batch_sizes(const Tensor& batch_sizes, int64_t rows);

}  // namespace modelrun
