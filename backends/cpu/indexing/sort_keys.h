#pragma once

#include <cstdint>
#include <span>

namespace modelrun::cpu {

/// Ascending, on this thread.
void sort_keys(std::span<uint64_t> keys);

}  // namespace modelrun::cpu
