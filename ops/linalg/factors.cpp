#include "ops/linalg/factors.h"

#include <algorithm>
#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

using Complex = std::complex<double>;

double conjugate(double value) { return value; }
Complex conjugate(Complex value) { return std::conj(value); }

/// One matrix of a batch.
template <class T>
struct Matrix {
  Matrix(const Tensor& batch, int64_t index)
      : rows(batch.size(-2)), columns(batch.size(-1)), data(batch.data<T>() + index * rows * columns) {}

  T* operator[](int64_t row) const { return data + row * columns; }
  void swap_rows(int64_t a, int64_t b) const {
    if (a != b) std::swap_ranges((*this)[a], (*this)[a] + columns, (*this)[b]);
  }

  int64_t rows;
  int64_t columns;
  T* data;
};

/// A vector for each matrix, as long as its diagonal.
Tensor along_diagonals(const Tensor& matrices, DType dtype) {
  Shape sizes = batch_of(matrices);
  sizes.push_back(std::min(matrices.size(-2), matrices.size(-1)));
  return empty(sizes, dtype);
}

template <class Function>
void for_each_matrix(const Tensor& matrices, const Function& function) {
  if (matrices.numel() == 0) return;
  const int64_t count = batch_of(matrices).product();
  dispatch<double, Complex>(matrices.dtype(), [&]<class T>() {
    for (int64_t index = 0; index < count; ++index) function(Matrix<T>(matrices, index), index);
  });
}

template <class T>
void subtract_multiple(T* target, T factor, const T* source, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] -= factor * source[i];
}

template <class T>
T inner_product(const T* a, const T* b, int64_t count) {
  T sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * conjugate(b[i]);
  return sum;
}

/// Multiplies the columns of `c` from `first` on by I - scale v v^H, where v is the Householder vector of `step`.
template <class T>
void reflect(const Matrix<T>& vectors, int64_t step, T scale, const Matrix<T>& c, int64_t first) {
  check_interrupt();
  const int64_t count = c.columns - first;
  CachedVector<T> projection(c[step] + first, c[step] + c.columns);
  for (int64_t row = step + 1; row < c.rows; ++row) {
    subtract_multiple(projection.data(), -conjugate(vectors[row][step]), c[row] + first, count);
  }
  for (int64_t row = step; row < c.rows; ++row) {
    subtract_multiple(c[row] + first, row == step ? scale : scale * vectors[row][step], projection.data(), count);
  }
}

/// One Jacobi rotation. Returns false if the rows were orthogonal already.
template <class T>
bool rotate_apart(T* a, T* b, int64_t measured, int64_t length) {
  constexpr double kOrthogonal = 1e-15;
  const double norm_a = std::real(inner_product(a, a, measured));
  const double norm_b = std::real(inner_product(b, b, measured));
  const T overlap = inner_product(a, b, measured);
  const double size = std::abs(overlap);
  if (!(size > kOrthogonal * std::sqrt(norm_a) * std::sqrt(norm_b))) return false;
  const double cotangent = (norm_b - norm_a) / (2 * size);
  const double tangent = std::copysign(1.0, cotangent) / (std::abs(cotangent) + std::hypot(1.0, cotangent));
  const double cosine = 1 / std::hypot(1.0, tangent);
  const T sine = cosine * tangent * (overlap / size);
  for (int64_t i = 0; i < length; ++i) {
    const T old = a[i];
    a[i] = cosine * old - sine * b[i];
    b[i] = conjugate(sine) * old + cosine * b[i];
  }
  return true;
}

}  // namespace

LuPivots factor_lu(const Tensor& matrices) {
  LuPivots result{along_diagonals(matrices, DType::Int32), zeros(batch_of(matrices), DType::Int32)};
  const int64_t steps = result.rows.size(-1);
  for_each_matrix(matrices, [&]<class T>(const Matrix<T>& a, int64_t index) {
    int32_t& info = result.info.data<int32_t>()[index];
    const auto magnitude = [](T value) { return std::abs(std::real(value)) + std::abs(std::imag(value)); };
    for (int64_t step = 0; step < steps; ++step) {
      check_interrupt();
      int64_t pivot = step;
      for (int64_t row = step + 1; row < a.rows; ++row) {
        if (magnitude(a[row][step]) > magnitude(a[pivot][step])) pivot = row;
      }
      result.rows.data<int32_t>()[index * steps + step] = static_cast<int32_t>(pivot + 1);
      a.swap_rows(step, pivot);
      if (a[step][step] == T{0}) {
        if (info == 0) info = static_cast<int32_t>(step + 1);
        continue;
      }
      for (int64_t row = step + 1; row < a.rows; ++row) {
        a[row][step] /= a[step][step];
        subtract_multiple(a[row] + step + 1, a[row][step], a[step] + step + 1, a.columns - step - 1);
      }
    }
  });
  return result;
}

void exchange_rows(const Tensor& matrices, const Tensor& pivots, bool undo) {
  const int64_t steps = pivots.size(-1);
  for_each_matrix(matrices, [&]<class T>(const Matrix<T>& a, int64_t index) {
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t step = undo ? steps - 1 - turn : turn;
      const int64_t pivot = pivots.data<const int32_t>()[index * steps + step];
      MODELRUN_CHECK(pivot >= 1 && pivot <= a.rows, "pivots must be between 1 and {}, but one is {}", a.rows, pivot);
      a.swap_rows(step, pivot - 1);
    }
  });
}

Tensor factor_cholesky(const Tensor& matrices) {
  Tensor info = zeros(batch_of(matrices), DType::Int32);
  for_each_matrix(matrices, [&]<class T>(const Matrix<T>& a, int64_t index) {
    for (int64_t row = 0; row < a.rows; ++row) std::fill(a[row] + row + 1, a[row] + a.columns, T{0});
    for (int64_t row = 0; row < a.rows; ++row) {
      check_interrupt();
      for (int64_t column = 0; column < row; ++column) {
        a[row][column] = (a[row][column] - inner_product(a[row], a[column], column)) / a[column][column];
      }
      const double square = std::real(a[row][row] - inner_product(a[row], a[row], row));
      if (!(square > 0)) {
        a[row][row] = square;
        info.data<int32_t>()[index] = static_cast<int32_t>(row + 1);
        return;
      }
      a[row][row] = std::sqrt(square);
    }
  });
  return info;
}

void solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal) {
  for_each_matrix(b, [&]<class T>(const Matrix<T>& x, int64_t index) {
    const Matrix<T> triangle(a, index);
    const auto in_turn = [&](int64_t turn) { return upper ? x.rows - 1 - turn : turn; };
    for (int64_t turn = 0; turn < x.rows; ++turn) {
      check_interrupt();
      const int64_t row = in_turn(turn);
      for (int64_t solved = 0; solved < turn; ++solved) {
        subtract_multiple(x[row], triangle[row][in_turn(solved)], x[in_turn(solved)], x.columns);
      }
      if (unit_diagonal) continue;
      for (int64_t column = 0; column < x.columns; ++column) x[row][column] /= triangle[row][row];
    }
  });
}

Tensor factor_qr(const Tensor& matrices) {
  Tensor scales = along_diagonals(matrices, matrices.dtype());
  const int64_t steps = scales.size(-1);
  for_each_matrix(matrices, [&]<class T>(const Matrix<T>& a, int64_t index) {
    for (int64_t step = 0; step < steps; ++step) {
      T& scale = scales.data<T>()[index * steps + step];
      const T head = a[step][step];
      double tail = 0;
      for (int64_t row = step + 1; row < a.rows; ++row) tail = std::hypot(tail, std::abs(a[row][step]));
      scale = 0;
      if (tail == 0 && std::imag(head) == 0) continue;
      const double diagonal = -std::copysign(std::hypot(std::abs(head), tail), std::real(head));
      scale = (diagonal - head) / diagonal;
      for (int64_t row = step + 1; row < a.rows; ++row) a[row][step] /= head - diagonal;
      a[step][step] = diagonal;
      reflect(a, step, conjugate(scale), a, step + 1);
    }
  });
  return scales;
}

void apply_reflectors(const Tensor& vectors, const Tensor& scales, const Tensor& c, bool adjoint) {
  const int64_t steps = scales.size(-1);
  for_each_matrix(c, [&]<class T>(const Matrix<T>& target, int64_t index) {
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t step = adjoint ? turn : steps - 1 - turn;
      const T scale = scales.data<const T>()[index * steps + step];
      reflect(Matrix<T>(vectors, index), step, adjoint ? conjugate(scale) : scale, target, 0);
    }
  });
}

void orthogonalize_rows(const Tensor& matrices, int64_t columns) {
  // Convergence is quadratic: about ten sweeps reach the last bit.
  constexpr int kMaxSweeps = 60;
  for_each_matrix(matrices, [&]<class T>(const Matrix<T>& a, int64_t /*index*/) {
    bool rotated = true;
    for (int sweep = 0; rotated && sweep < kMaxSweeps; ++sweep) {
      rotated = false;
      for (int64_t first = 0; first < a.rows; ++first) {
        check_interrupt();
        for (int64_t second = first + 1; second < a.rows; ++second) {
          rotated |= rotate_apart(a[first], a[second], columns, a.columns);
        }
      }
    }
  });
}

}  // namespace modelrun
