#pragma once

#include <cstdint>

/// For a count that is not negative, and a positive step. GPU kernels use these too.
namespace modelrun {

constexpr int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return divide_up(count, step) * step; }

}  // namespace modelrun
