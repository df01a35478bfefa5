#pragma once

#include <modelrun/operator.h>

#include "core/base/function_ref.h"

namespace modelrun {

/// How many live objects make a plain call of the CPU kernel wrong: storages on other devices, conjugate views, and
/// tensors that take part in differentiation. While there are none in the process, nobody needs to look at the
/// arguments.
extern std::atomic<int64_t> special_tensor_count;

inline bool needs_dispatch() { return special_tensor_count.load(std::memory_order_relaxed) != 0; }

/// Runs `kernel` outside a program. The first `argument_count` registers are its arguments, and the rest its results.
void call_on(ValueList& registers, size_t argument_count, FunctionRef<void(Call)> kernel, const Site* site = nullptr);

/// Visits a tensor, or the tensors in a flat list, which is how operators take them.
void for_each_tensor(const Value& argument, FunctionRef<void(const Tensor&)> visit);

/// Calls Storage::begin_write() for each tensor that `op` is about to write.
void begin_writes(const Operator& op, Call call);

}  // namespace modelrun
