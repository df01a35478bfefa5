#pragma once

#include <optional>

#include "backends/gpu/problems.h"

/// From tensors' strides to BLAS's arguments. BLAS is column-major, so a contiguous `out = a b` is computed as
/// out^T = b^T a^T, in which a contiguous operand needs no transposing.
namespace modelrun::gpu {

/// [batch, rows, columns], at an address.
struct Matrices {
  std::array<int64_t, 3> sizes{};
  std::array<int64_t, 3> strides{};
  uintptr_t address = 0;
};

/// How BLAS reads the transposes of the matrices. Empty if it cannot: their rows and columns both have gaps, or
/// overlap.
std::optional<BlasOperand> read_transposed(const Matrices& matrices, DType dtype);

/// a b into a contiguous result that is aligned to kLibraryAlignment. `b` is the problem's left operand and `a` its
/// right one, and read_transposed() must accept both.
MatmulProblem describe_product(const Matrices& a, const Matrices& b, DType dtype);

}  // namespace modelrun::gpu
