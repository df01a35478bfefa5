#pragma once

#include <cstdint>

#include "core/base/function_ref.h"

/// The call's threads on the host, for kernels and for operators that loop over memory themselves.
namespace modelrun {

/// Throws unless a user may ask for this many threads. 0 asks for the default.
void check_thread_count(int threads);

/// Runs body(begin, end) over 0..count, with about `grain` items or more in a range. Each thread gets one range,
/// unless the job is so long that it goes in rounds, between which the call may be interrupted.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

/// The grain for items that each touch about `elements` numbers.
constexpr int64_t grain_for(int64_t elements) {
  constexpr int64_t kElementsWorthAThread = 16384;
  return elements >= kElementsWorthAThread ? 1 : kElementsWorthAThread / (elements > 0 ? elements : 1);
}

}  // namespace modelrun
