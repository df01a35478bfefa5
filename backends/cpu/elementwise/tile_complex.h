#pragma once

#include "backends/cpu/elementwise/tile.h"

namespace modelrun::cpu {

constexpr bool has_complex_lanes(Math function) {
  return function == Math::Add || function == Math::Subtract || function == Math::Multiply ||
         function == Math::Conjugate || function == Math::MakeComplex;
}

/// For such a function, on Complex64 or Complex128. tile_kernel() gives these too.
TileKernel complex_lane_kernel(Math function, DType compute);

/// The complex128 kernel of a function that is computed on lanes of its real and imaginary parts, or null.
TileKernel complex_parts_kernel(Math function);

}  // namespace modelrun::cpu
