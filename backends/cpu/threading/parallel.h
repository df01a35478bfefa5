#pragma once

#include <cstdint>

#include "core/base/function_ref.h"

namespace modelrun::cpu {

/// The cores that this process may use, given its affinity and its container's quota.
int default_thread_count();

/// How many threads the current call may use here: 1 inside a parallel region, and in a forked child.
int thread_count();

/// Runs body(thread, threads) on up to `threads` threads at once. The first exception is rethrown afterwards.
/// Workers have the default Context, so read the caller's beforehand. Each may allocate what the caller still may.
void parallel_region(int threads, FunctionRef<void(int, int)> body);

/// Waits for all threads of the enclosing parallel_region(). Nothing in such a region may throw.
void barrier();

/// Runs body(begin, end) over 0..count, with about `grain` items or more in a range. Each thread gets one range,
/// unless the job is so long that it goes in rounds, between which the call may be interrupted.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

/// The grain for items that each touch about `elements` numbers.
constexpr int64_t grain_for(int64_t elements) {
  constexpr int64_t kElementsWorthAThread = 16384;
  return elements >= kElementsWorthAThread ? 1 : kElementsWorthAThread / (elements > 0 ? elements : 1);
}

/// Makes OpenMP code that we do not own, which is oneDNN, use thread_count() threads while it lives.
class OpenMpScope {
 public:
  OpenMpScope();
  OpenMpScope(const OpenMpScope&) = delete;
  OpenMpScope& operator=(const OpenMpScope&) = delete;
  ~OpenMpScope();

 private:
  int previous_;
};

}  // namespace modelrun::cpu
