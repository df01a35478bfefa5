#pragma once

#include "backends/cpu/linalg/batches.h"

/// Eigen's factorisations of one large real matrix, with the results that backends/linalg.h describes.
namespace modelrun::cpu {

/// Of a square matrix.
void factor_lu_blocked(const Matrix<double>& a, int32_t* pivots);
/// Returns false, and leaves the matrix as it was, unless it is positive definite.
bool factor_cholesky_blocked(const Matrix<double>& a);

}  // namespace modelrun::cpu
