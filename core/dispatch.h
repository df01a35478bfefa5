#pragma once

#include <modelrun/operator.h>

namespace modelrun {

/// How many live objects make a plain call of the CPU kernel wrong: storages on other devices, and tensors that
/// take part in differentiation. While there are none in the process, nobody needs to look at the arguments.
extern std::atomic<int64_t> special_tensor_count;

inline bool needs_dispatch() { return special_tensor_count.load(std::memory_order_relaxed) != 0; }

/// Calls Storage::begin_write() for each tensor that `op` is about to write.
void begin_writes(const Operator& op, Call call);

}  // namespace modelrun
