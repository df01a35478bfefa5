#pragma once

#include <modelrun/ref.h>

#include <optional>

namespace modelrun {

/// Caps what this thread may add to its cached_allocate() memory while the scope lives. With no limit given, the
/// cap is the machine's memory, so that a runaway model is an error before the kernel kills the process.
class MemoryLimitScope {
 public:
  explicit MemoryLimitScope(std::optional<size_t> limit);
  MemoryLimitScope(const MemoryLimitScope&) = delete;
  MemoryLimitScope& operator=(const MemoryLimitScope&) = delete;
  ~MemoryLimitScope();

 private:
  int64_t previous_ceiling_;
};

/// Counts memory that came from elsewhere against the limit. Throws when it is exceeded.
void charge_memory(size_t bytes);
void refund_memory(size_t bytes) noexcept;

/// Returns the large blocks that are cached to the system, after work whose sizes will not come again.
void trim_memory_cache();

}  // namespace modelrun
