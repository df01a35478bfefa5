#pragma once

#include <algorithm>

#include "backends/cpu/elementwise/tile.h"

namespace modelrun::cpu {

/// Whether the function is computed on SIMD lanes of double: for float64, and for a float32 that has no lanes of its
/// own.
constexpr bool has_double_lanes(Math function) {
  using enum Math;
  constexpr Math kExact[] = {Fmod, Remainder, FloorDivide, Log2, Log10};
  constexpr Math kOnlyInDouble[] = {Asinh,   Acosh,    Atanh,    LogNormalCdf, NormalQuantile, LogGamma,
                                    Digamma, BesselI0, BesselI1, BesselI0e,    BesselI1e};
  return is_defined_for(function, kLanes) ? std::ranges::count(kExact, function) == 0
                                          : std::ranges::count(kOnlyInDouble, function) != 0;
}

/// For such a function, and such a dtype.
TileKernel double_lane_kernel(Math function, DType compute);

}  // namespace modelrun::cpu
