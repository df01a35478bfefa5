#pragma once

#include <algorithm>

#include "backends/cpu/elementwise/tile.h"

namespace modelrun::cpu {

/// Whether the function gives 0 or 1.
constexpr bool is_predicate(Math function) {
  using enum Math;
  constexpr Math kPredicates[] = {Equal, NotEqual, Less, LessEqual, LogicalAnd, LogicalOr, LogicalXor};
  return std::ranges::count(kPredicates, function) != 0;
}

/// Whether the function is computed on SIMD lanes of int64, int32 and uint8. In the narrower two it gives what it gives
/// in int64, wrapped.
constexpr bool has_integer_lanes(Math function) {
  using enum Math;
  constexpr Math kOthers[] = {Add,        Subtract,  Multiply,   MultiplyAdd, Negate,  Abs,   Select,
                              BitwiseAnd, BitwiseOr, BitwiseXor, Maximum,     Minimum, Clamp, Relu};
  return is_predicate(function) || std::ranges::count(kOthers, function) != 0;
}

/// For such a function, and such a dtype.
TileKernel integer_lane_kernel(Math function, DType compute);

}  // namespace modelrun::cpu
