#pragma once

#include "backends/cpu/linalg/batches.h"

/// Eigen's factorisations of one large real matrix, with the results that backends/linalg.h describes.
namespace modelrun::cpu {

/// Of a square matrix.
void factor_lu_blocked(const Matrix<double>& a, int32_t* pivots);
/// Returns false, and leaves the matrix as it was, unless it is positive definite.
bool factor_cholesky_blocked(const Matrix<double>& a);
void factor_qr_blocked(const Matrix<double>& a, double* scales);
void apply_reflectors_blocked(const Matrix<double>& vectors, std::span<const double> scales, const Matrix<double>& c,
                              bool adjoint);

}  // namespace modelrun::cpu
