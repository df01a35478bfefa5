#pragma once

#include <algorithm>

#include "backends/cpu/linalg/blas.h"
#include "backends/linalg.h"
#include "backends/parallel_for.h"

namespace modelrun::cpu {

/// One matrix of a contiguous batch.
template <class T>
struct Matrix {
  /// The first.
  explicit Matrix(const Tensor& batch) : rows(batch.size(-2)), columns(batch.size(-1)), data(batch.data<T>()) {}

  /// The one that comes `index` later.
  Matrix at(int64_t index) const {
    Matrix later = *this;
    later.data += index * rows * columns;
    return later;
  }
  T* operator[](int64_t row) const { return data + row * columns; }
  StridedMatrix<T> strided() const { return {data, rows, columns, columns, 1}; }

  int64_t rows;
  int64_t columns;
  T* data;
};

/// Calls visit(first matrix, begin, end) for ranges of the batch, on the call's threads.
template <class Visit>
void for_matrix_ranges(const Tensor& matrices, const Visit& visit) {
  if (matrices.numel() == 0) return;
  const int64_t size = matrices.size(-2) * matrices.size(-1);
  constexpr int64_t kTouchesPerElement = 16;
  dispatch<double, Complex>(matrices.dtype(), [&]<class T>() {
    parallel_for(matrices.numel() / size, grain_for(size * kTouchesPerElement),
                 [&](int64_t begin, int64_t end) { visit(Matrix<T>(matrices), begin, end); });
  });
}

}  // namespace modelrun::cpu
