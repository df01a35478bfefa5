#pragma once

#include <algorithm>
#include <cmath>

#include "backends/cpu/linalg/blas.h"
#include "backends/linalg.h"
#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu {

constexpr int64_t kMaxTinySide = 16;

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

template <class AnyMatrix>
void poll_if_long(const AnyMatrix& a) {
  if (a.rows * a.columns > kMaxTinySide * kMaxTinySide) check_interrupt();
}

inline void check_converged(bool has_converged) {
  MODELRUN_CHECK(has_converged,
                 "The algorithm failed to converge because the input matrix is ill-conditioned or has too many "
                 "repeated values");
}

/// The binary exponent of the largest part of any element, or 0 if that is zero or infinite.
template <class T>
int largest_exponent(std::span<const T> elements) {
  double largest = 0;
  for (const T value : elements) largest = std::max({largest, std::abs(std::real(value)), std::abs(std::imag(value))});
  return largest > 0 && std::isfinite(largest) ? std::ilogb(largest) : 0;
}

template <class T>
void scale_by_power_of_two(std::span<T> elements, int exponent) {
  if (exponent == 0) return;
  const std::span parts(reinterpret_cast<double*>(elements.data()), elements.size_bytes() / sizeof(double));
  for (double& part : parts) part = std::ldexp(part, exponent);
}

/// A vector for each matrix, as long as its diagonal.
inline Tensor along_diagonals(const Tensor& matrices, DType dtype) {
  Shape sizes = batch_of(matrices);
  sizes.push_back(std::min(matrices.size(-2), matrices.size(-1)));
  return empty(sizes, dtype);
}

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
