#pragma once

#include <complex>
#include <cstdint>

#include "backends/cpu/elementwise/tile.h"

/// Level-3 routines on our own matrix product. blas.cpp also offers them to Eigen, under BLAS's names.
namespace modelrun::cpu {

using Complex = std::complex<double>;

inline double conjugate(double value) { return value; }
inline Complex conjugate(Complex value) { return std::conj(value); }

/// A matrix of double or Complex where it lies.
template <class T>
struct StridedMatrix {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  T& operator()(int64_t row, int64_t column) const { return data[row * row_stride + column * column_stride]; }
  StridedMatrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  StridedMatrix block(int64_t row, int64_t column, int64_t row_count, int64_t column_count) const {
    return {data + row * row_stride + column * column_stride, row_count, column_count, row_stride, column_stride};
  }
};

template <class T>
void copy_matrix(const StridedMatrix<T>& from, const StridedMatrix<T>& to) {
  if (to.column_stride != 1 && to.row_stride == 1) return copy_matrix(from.transposed(), to.transposed());
  move_block(from.data, {from.row_stride, from.column_stride}, to.data, {to.row_stride, to.column_stride}, to.rows,
             to.columns, sizeof(T));
}

/// Replaces B by the X of A X = B, reading one triangle of A.
template <class T>
void solve_in_place(const StridedMatrix<T>& a, const StridedMatrix<T>& b, bool upper, bool unit_diagonal);

}  // namespace modelrun::cpu
