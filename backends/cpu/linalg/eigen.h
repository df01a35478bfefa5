#pragma once

// Eigen's own products would be compiled for the oldest CPU, and run on one thread. It calls blas.cpp's instead.
#define EIGEN_USE_BLAS
#define EIGEN_DONT_PARALLELIZE
#define EIGEN_STACK_ALLOCATION_LIMIT 16384
#include <Eigen/Core>

#include "backends/cpu/linalg/batches.h"
#include "core/base/check.h"
#include "core/tensor/allocator.h"

namespace modelrun::cpu {

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
Eigen::Map<RowMajor<T>> as_eigen(const Matrix<T>& matrix) {
  return {matrix.data, matrix.rows, matrix.columns};
}

/// For an output that holds a vector in each row.
template <class T>
Eigen::Map<Eigen::MatrixX<T>> rows_as_columns(const Matrix<T>& matrix) {
  return {matrix.data, matrix.columns, matrix.rows};
}

/// Eigen allocates for itself, so the call's limit is asked beforehand for this many copies of a matrix.
template <class T>
void check_workspace(const Matrix<T>& matrix, int64_t copies) {
  MODELRUN_CHECK(std::max(matrix.rows, matrix.columns) <= INT32_MAX, "the matrix is too large to factorise");
  check_memory(checked_mul(matrix.rows * matrix.columns, copies * static_cast<int64_t>(sizeof(T))));
}

}  // namespace modelrun::cpu
