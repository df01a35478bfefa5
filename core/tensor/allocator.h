#pragma once

#include <modelrun/ref.h>

namespace modelrun {

/// Three quarters of usable_memory(), so that a runaway model is an error before the kernel kills the process.
size_t default_memory_limit();

/// Caps what this thread may add to its cached_allocate() memory while the scope lives, within any outer scope's cap.
class MemoryLimitScope {
 public:
  explicit MemoryLimitScope(size_t limit);
  MemoryLimitScope(const MemoryLimitScope&) = delete;
  MemoryLimitScope& operator=(const MemoryLimitScope&) = delete;
  ~MemoryLimitScope();

 private:
  int64_t previous_ceiling_;
  size_t previous_limit_;
};

/// How much more this thread may allocate.
size_t memory_allowance();
/// Throws unless `bytes` more would fit the limit. For memory that is about to be built up elsewhere, as a string's.
void check_memory(size_t bytes);
/// The most bytes that a view may describe by repeating elements. Such a view costs nothing, but an operator's time
/// follows its size, and a deadline is seen mostly between operators.
size_t view_limit();
/// Counts memory that came from elsewhere against the limit. Throws when it is exceeded.
void charge_memory(size_t bytes);
void refund_memory(size_t bytes) noexcept;

/// Returns the large blocks that are cached to the system, after work whose sizes will not come again.
void trim_memory_cache();

}  // namespace modelrun
