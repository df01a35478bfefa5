#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace modelrun {

/// The tightest limits of the process's control group and of those above it, under cgroup version 2 or 1.
struct Quotas {
  /// Rounded up.
  std::optional<int64_t> cores;
  std::optional<int64_t> memory_bytes;
};

/// `root` is where /proc and /sys are.
Quotas read_quotas(const std::filesystem::path& root = "/");

/// The machine's memory, or its container's if that is less.
size_t usable_memory();

/// How much of the calling thread's stack is unused. Unknown on a stack that is not the thread's own, as a fiber's.
std::optional<size_t> unused_stack();

}  // namespace modelrun
