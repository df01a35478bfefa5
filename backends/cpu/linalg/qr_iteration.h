#pragma once

#include <span>

#include "backends/cpu/linalg/blas.h"

/// The shifted QR iteration on a real band of two or three diagonals, whose elements' squares must not overflow. Its
/// rotations are applied to vectors that lie in contiguous rows, on the call's threads. There may be no rows.
/// An element beside the diagonal counts as zero once it is `tolerance` times its neighbours. Both throw if they do not
/// converge.
namespace modelrun::cpu {

/// Leaves the eigenvalues of a symmetric matrix in `diagonal`, ascending.
void diagonalize_tridiagonal(std::span<double> diagonal, double* beside, double tolerance,
                             const StridedMatrix<double>& vectors);

/// Leaves the singular values in `diagonal`, descending. `beside` is above the diagonal.
void diagonalize_bidiagonal(std::span<double> diagonal, double* beside, double tolerance,
                            const StridedMatrix<double>& left, const StridedMatrix<double>& right);

}  // namespace modelrun::cpu
