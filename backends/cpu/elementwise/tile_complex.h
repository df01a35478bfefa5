#pragma once

#include "backends/cpu/elementwise/tile.h"

namespace modelrun::cpu {

constexpr bool has_complex_lanes(Math function) {
  return function == Math::Add || function == Math::Subtract || function == Math::Multiply;
}

/// For such a function, on Complex64 or Complex128. tile_kernel() gives these too.
TileKernel complex_lane_kernel(Math function, DType compute);

}  // namespace modelrun::cpu
