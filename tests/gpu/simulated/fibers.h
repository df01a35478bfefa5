#pragma once

#include <cstdint>

#include "core/base/function_ref.h"

namespace modelrun::simulated {

/// One thread of a block, as gpu::BlockTeam wants it.
class FiberThread {
 public:
  FiberThread(int64_t block, int lanes, int lane) : block_(block), lanes_(lanes), lane_(lane) {}

  int64_t block() const { return block_; }
  int lanes() const { return lanes_; }
  int lane() const { return lane_; }
  void barrier() const;
  template <class V>
  V exchange(V value, int distance) const {
    return static_cast<V>(exchange_double(value, distance));
  }

 private:
  double exchange_double(double value, int distance) const;

  int64_t block_;
  int lanes_;
  int lane_;
};

/// Runs `body` for each thread of a block, on a fiber of its own, in orders that hardware may take but seldom does:
/// one warp goes all the way to the next barrier before another starts, and warps and lanes are shuffled each time.
/// Throws if the threads do not all reach the same barriers, or those of a warp the same shuffles.
void run_block(int64_t block, int lanes, FunctionRef<void(FiberThread)> body);

}  // namespace modelrun::simulated
