// Gives large real matrices to Eigen. The plain loops here are quicker for a batch of tiny ones, and take what Eigen
// would factorise otherwise than LAPACK: it pivots complex matrices differently, and rectangular ones not at all.

#include <cmath>

#include "backends/cpu/linalg/blocked_factors.h"
#include "backends/cpu/linalg/row_kernels.h"
#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

using cpu::conjugate;
using cpu::for_matrix_ranges;
using cpu::kMaxTinySide;
using cpu::Matrix;
using cpu::poll_if_long;

template <class T>
bool is_large(const Matrix<T>& a) {
  return std::min(a.rows, a.columns) > kMaxTinySide;
}

template <class T>
void swap_rows(const Matrix<T>& a, int64_t first, int64_t second) {
  if (first != second) std::swap_ranges(a[first], a[first] + a.columns, a[second]);
}

template <class T>
void subtract_multiple(T* target, T factor, const T* source, int64_t count) {
  if (count > kMaxTinySide) return cpu::add_multiple(target, -factor, source, count);
  for (int64_t i = 0; i < count; ++i) target[i] -= factor * source[i];
}

template <class T>
T inner_product(const T* a, const T* b, int64_t count) {
  T sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * conjugate(b[i]);
  return sum;
}

template <class T>
void lu_of(const Matrix<T>& a, int32_t* pivots) {
  if constexpr (std::is_same_v<T, double>) {
    if (is_large(a) && a.rows == a.columns) return cpu::factor_lu_blocked(a, pivots);
  }
  const auto magnitude = [](T value) { return std::abs(std::real(value)) + std::abs(std::imag(value)); };
  for (int64_t step = 0; step < std::min(a.rows, a.columns); ++step) {
    poll_if_long(a);
    int64_t pivot = step;
    for (int64_t row = step + 1; row < a.rows; ++row)
      pivot = magnitude(a[row][step]) > magnitude(a[pivot][step]) ? row : pivot;
    pivots[step] = static_cast<int32_t>(pivot + 1);
    swap_rows(a, step, pivot);
    if (a[step][step] == T{0}) continue;
    for (int64_t row = step + 1; row < a.rows; ++row) {
      a[row][step] /= a[step][step];
      subtract_multiple(a[row] + step + 1, a[row][step], a[step] + step + 1, a.columns - step - 1);
    }
  }
}

template <class T>
int32_t cholesky_of(const Matrix<T>& a) {
  for (int64_t row = 0; row < a.rows; ++row) std::fill(a[row] + row + 1, a[row] + a.columns, T{0});
  // Eigen does not say where it failed, so the loop below finds that out.
  if constexpr (std::is_same_v<T, double>) {
    if (is_large(a) && cpu::factor_cholesky_blocked(a)) return 0;
  }
  for (int64_t row = 0; row < a.rows; ++row) {
    poll_if_long(a);
    for (int64_t column = 0; column < row; ++column)
      a[row][column] = (a[row][column] - inner_product(a[row], a[column], column)) / a[column][column];
    const double square = std::real(a[row][row] - inner_product(a[row], a[row], row));
    a[row][row] = square > 0 ? std::sqrt(square) : square;
    if (!(square > 0)) return static_cast<int32_t>(row + 1);
  }
  return 0;
}

}  // namespace

LuPivots factor_lu(const Tensor& matrices) {
  LuPivots result{cpu::along_diagonals(matrices, DType::Int32), zeros(batch_of(matrices), DType::Int32)};
  const int64_t steps = result.rows.size(-1);
  int32_t* const pivots = result.rows.data<int32_t>();
  int32_t* const info = result.info.data<int32_t>();
  for_matrix_ranges(matrices, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Matrix<T> a = first.at(index);
      lu_of(a, pivots + index * steps);
      for (int64_t step = steps; step-- > 0;) {
        if (a[step][step] == T{0}) info[index] = static_cast<int32_t>(step + 1);
      }
    }
  });
  return result;
}

void exchange_rows(const Tensor& matrices, const Tensor& pivots, bool undo) {
  const int64_t steps = pivots.size(-1);
  const int32_t* const rows = pivots.data<const int32_t>();
  for_matrix_ranges(matrices, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      for (int64_t turn = 0; turn < steps; ++turn) {
        const int64_t step = undo ? steps - 1 - turn : turn;
        const int64_t pivot = rows[index * steps + step];
        MODELRUN_CHECK(pivot >= 1 && pivot <= first.rows, "pivots must be between 1 and {}, but one is {}", first.rows,
                       pivot);
        swap_rows(first.at(index), step, pivot - 1);
      }
    }
  });
}

Tensor factor_cholesky(const Tensor& matrices) {
  Tensor result = zeros(batch_of(matrices), DType::Int32);
  int32_t* const info = result.data<int32_t>();
  for_matrix_ranges(matrices, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) info[index] = cholesky_of(first.at(index));
  });
  return result;
}

void solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal) {
  for_matrix_ranges(b, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    const Matrix<T> triangles(a);
    for (int64_t index = begin; index < end; ++index)
      cpu::solve_in_place(triangles.at(index).strided(), first.at(index).strided(), upper, unit_diagonal);
  });
}

}  // namespace modelrun
