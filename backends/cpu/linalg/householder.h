#pragma once

#include "backends/cpu/linalg/row_kernels.h"

/// Reductions of one matrix by Householder reflections, with LAPACK's signs, on the call's threads. T is double or
/// Complex. A matrix is given as its columns, each in a contiguous row, and the reflections' vectors replace them.
namespace modelrun::cpu {

/// A = Q R. Leaves R's columns before Q's vectors, and a scale for each element of the diagonal.
template <class T>
void reduce_to_triangle(const StridedMatrix<T>& columns, T* scales);

/// A = Q T Q^H, from the lower triangle of a Hermitian A. Q leaves the first element of a vector alone, so its
/// reflections are those of `columns` without their first element. `work` has room for four vectors.
template <class T>
void reduce_to_tridiagonal(const StridedMatrix<T>& columns, T* scales, double* diagonal, double* beside, T* work);

constexpr int64_t kBidiagonalPieces = 4;

/// A = Q B P^H for an A that is not wide, where B has `beside` above its diagonal. P leaves the first element of a
/// vector alone, and its reflections go to `p_vectors` and `p_scales`. `work` has room for one column more than
/// kBidiagonalPieces.
template <class T>
void reduce_to_bidiagonal(const StridedMatrix<T>& columns, T* q_scales, const StridedMatrix<T>& p_vectors, T* p_scales,
                          double* diagonal, double* beside, T* work);

/// Multiplies each row, as a column vector, by the product of the first `count` reflections, or by its adjoint.
template <class T>
void multiply_by_reflectors(const Reflectors<T>& q, int64_t count, bool adjoint, const StridedMatrix<T>& rows);

/// Replaces rows of the identity matrix by the columns of that product.
template <class T>
void expand_reflectors(const Reflectors<T>& q, int64_t count, const StridedMatrix<T>& rows);

}  // namespace modelrun::cpu
