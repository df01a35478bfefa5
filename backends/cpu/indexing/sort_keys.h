#pragma once

#include <hwy/base.h>

#include <span>

namespace modelrun::cpu {

/// In place, ascending.
void sort_keys(std::span<uint64_t> keys);
void sort_keys(std::span<hwy::uint128_t> keys);

}  // namespace modelrun::cpu
