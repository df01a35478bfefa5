#pragma once

#include "backends/cpu/simd/register_tile.h"

namespace modelrun::cpu {

/// C[rows, b.columns] = A B in B's dtype, which is float64, int64 or complex128. A and C are contiguous.
/// Runs on the current call's threads.
void multiply_wide(const void* a, int64_t rows, const MatrixView& b, void* c);

}  // namespace modelrun::cpu
