// Singular values and Hermitian eigenvalues: reflections to a narrow band, and then the QR iteration. Eigen's solvers
// rotate one pair of vectors at a time on one thread, in the oldest CPU's instructions, which is several times slower.

#include <cfloat>

#include "backends/cpu/linalg/batches.h"
#include "backends/cpu/linalg/householder.h"
#include "backends/cpu/linalg/qr_iteration.h"
#include "core/tensor/allocator.h"

namespace modelrun {
namespace {

using cpu::Matrix;
using cpu::StridedMatrix;

/// One matrix of an output that may be undefined, set to rows of the identity.
template <class T>
StridedMatrix<T> identity_in(const Tensor& output, int64_t index) {
  if (!output.defined()) return {};
  const Matrix<T> rows = Matrix<T>(output).at(index);
  std::fill(rows[0], rows[rows.rows], T(0));
  for (int64_t i = 0; i < rows.rows; ++i) rows[i][i] = 1;
  return rows.strided();
}

/// Real rotations treat the parts of complex numbers alike.
template <class T>
StridedMatrix<double> as_real(const StridedMatrix<T>& vectors, int64_t count) {
  constexpr int64_t kParts = std::is_same_v<T, double> ? 1 : 2;
  return {reinterpret_cast<double*>(vectors.data), std::min(vectors.rows, count), vectors.columns * kParts,
          vectors.row_stride * kParts, 1};
}

/// For reflections that leave the first element of a vector alone.
template <class T>
void expand_after_first(const cpu::Reflectors<T>& q, const StridedMatrix<T>& rows) {
  if (rows.rows > 1) cpu::expand_reflectors(q, rows.rows - 1, rows.block(1, 1, rows.rows - 1, rows.rows - 1));
}

/// Brings elements whose squares might overflow or vanish near to 1. Returns the power of two that undoes it.
template <class T>
int normalize(std::span<T> elements) {
  constexpr int kMaxExponent = 200;
  const int exponent = cpu::largest_exponent<T>(elements);
  if (std::abs(exponent) <= kMaxExponent) return 0;
  cpu::scale_by_power_of_two(elements, -exponent);
  return exponent;
}

double tolerance_for(DType wanted) {
  return wanted == DType::Float64 || wanted == DType::Complex128 ? DBL_EPSILON / 2 : FLT_EPSILON / 64;
}

/// Serves one thread, for matrices of one size.
template <class T>
class SingularSolver {
 public:
  SingularSolver(int64_t count, int64_t length, double tolerance)
      : count_(count),
        tolerance_(tolerance),
        scales_(3 * count),
        beside_(count),
        work_((cpu::kBidiagonalPieces + 1) * length),
        right_vectors_(count * count) {}

  /// Takes the columns of a matrix that is not wide, and rows of the identity for its vectors.
  void solve(const StridedMatrix<T>& columns, double* values, const StridedMatrix<T>& left,
             const StridedMatrix<T>& right) {
    if (columns.columns < 2 * count_ || count_ <= cpu::kMaxTinySide) return solve_whole(columns, values, left, right);
    // The iteration on a triangle rotates shorter vectors.
    T* const scales = scales_.data() + 2 * count_;
    cpu::reduce_to_triangle(columns, scales);
    CachedVector<T> elements(count_ * count_);
    const StridedMatrix<T> triangle{elements.data(), count_, count_, count_, 1};
    for (int64_t i = 0; i < count_; ++i) std::copy_n(&columns(i, 0), i + 1, &triangle(i, 0));
    solve_whole(triangle, values, left.block(0, 0, std::min(left.rows, count_), count_), right);
    cpu::multiply_by_reflectors<T>({columns, scales}, count_, false, left);
  }

 private:
  void solve_whole(const StridedMatrix<T>& columns, double* values, const StridedMatrix<T>& left,
                   const StridedMatrix<T>& right) {
    T *const left_scales = scales_.data(), *const right_scales = left_scales + count_;
    const StridedMatrix<T> right_vectors{right_vectors_.data(), count_, count_, count_, 1};
    cpu::reduce_to_bidiagonal(columns, left_scales, right_vectors, right_scales, values, beside_.data(), work_.data());
    cpu::expand_reflectors<T>({columns, left_scales}, count_, left);
    expand_after_first<T>({right_vectors, right_scales}, right);
    cpu::diagonalize_bidiagonal(std::span(values, count_), beside_.data(), tolerance_, as_real(left, count_),
                                as_real(right, count_));
  }

  int64_t count_;
  double tolerance_;
  CachedVector<T> scales_;
  CachedVector<double> beside_;
  CachedVector<T> work_;
  CachedVector<T> right_vectors_;
};

}  // namespace

void decompose_hermitian(const Tensor& matrices, DType wanted, const Tensor& values, const Tensor& vectors) {
  cpu::for_matrix_ranges(matrices, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    const int64_t order = first.rows;
    CachedVector<T> elements(order * order), scales(order), work(4 * order);
    CachedVector<double> beside(order);
    const StridedMatrix<T> columns{elements.data(), order, order, order, 1};
    for (int64_t index = begin; index < end; ++index) {
      cpu::copy_matrix(first.at(index).strided().transposed(), columns);
      for (int64_t i = 0; i < order; ++i) {
        std::fill_n(&columns(i, 0), i, T(0));
        columns(i, i) = std::real(columns(i, i));
      }
      const int exponent = normalize<T>(elements);
      const std::span found(values.data<double>() + index * order, order);
      cpu::reduce_to_tridiagonal(columns, scales.data(), found.data(), beside.data(), work.data());
      const StridedMatrix<T> rows = identity_in<T>(vectors, index);
      expand_after_first<T>({columns.block(0, 1, order, order - 1), scales.data()}, rows);
      cpu::diagonalize_tridiagonal(found, beside.data(), tolerance_for(wanted), as_real(rows, order));
      cpu::scale_by_power_of_two<double>(found, exponent);
    }
  });
}

void decompose_singular(const Tensor& matrices, DType wanted, const Tensor& values, const Tensor& u, const Tensor& v) {
  cpu::for_matrix_ranges(matrices, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    // A wide matrix is solved as its adjoint, whose left vectors are its right ones.
    const bool is_wide = first.rows < first.columns;
    const auto [count, length] = std::minmax(first.rows, first.columns);
    SingularSolver<T> solver(count, length, tolerance_for(wanted));
    CachedVector<T> elements(count * length);
    const StridedMatrix<T> columns{elements.data(), count, length, length, 1};
    for (int64_t index = begin; index < end; ++index) {
      const Matrix<T> a = first.at(index);
      if (is_wide) {
        std::transform(a[0], a[count], elements.begin(), [](T value) { return cpu::conjugate(value); });
      } else {
        cpu::copy_matrix(a.strided().transposed(), columns);
      }
      const int exponent = normalize<T>(elements);
      const std::span found(values.data<double>() + index * count, count);
      solver.solve(columns, found.data(), identity_in<T>(is_wide ? v : u, index),
                   identity_in<T>(is_wide ? u : v, index));
      cpu::scale_by_power_of_two<double>(found, exponent);
    }
  });
}

}  // namespace modelrun
