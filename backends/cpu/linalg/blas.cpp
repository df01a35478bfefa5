#include "backends/cpu/linalg/blas.h"

#include <algorithm>

#include "backends/cpu/gemm/special_products.h"
#include "backends/cpu/gemm/wide_product.h"
#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/base/rounding.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu {
namespace {

/// Blocks of a triangle that are no larger than this are not halved again.
constexpr int64_t kMaxPlainBlock = 12;

template <class T, class Visit>
void for_each_element(const StridedMatrix<T>& matrix, const Visit& visit) {
  for (int64_t column = 0; column < matrix.columns; ++column) {
    for (int64_t row = 0; row < matrix.rows; ++row) visit(row, column);
  }
}

/// A row-major matrix with its own memory.
template <class T>
struct Temporary : StridedMatrix<T> {
  Temporary(int64_t row_count, int64_t column_count)
      : StridedMatrix<T>{nullptr, row_count, column_count, column_count, 1},
        tensor(empty({row_count, column_count}, dtype_of<T>())) {
    this->data = tensor.data<T>();
  }
  explicit Temporary(const StridedMatrix<T>& source) : Temporary(source.rows, source.columns) {
    copy_matrix<T>(source, *this);
  }

  Tensor tensor;
};

/// C += scale * A B.
void add_product(double scale, const StridedMatrix<double>& a, const StridedMatrix<double>& b,
                 const StridedMatrix<double>& c) {
  if (c.rows == 0 || c.columns == 0 || a.columns == 0) return;
  if (c.column_stride != 1 && c.columns > 1) {
    if (c.row_stride == 1 && c.rows > 1) return add_product(scale, b.transposed(), a.transposed(), c.transposed());
    const Temporary<double> rows(c);
    add_product(scale, a, b, rows);
    return copy_matrix<double>(rows, c);
  }
  if (a.column_stride != 1 && a.columns > 1) {
    if (c.columns == 1 && c.rows > 1) return add_product(scale, b.transposed(), a.transposed(), c.transposed());
    return add_product(scale, Temporary<double>(a), b, c);
  }
  if (c.columns == 1 && b.row_stride != 1) return add_product(scale, a, Temporary<double>(b), c);
  multiply_wide(WideProduct<double>{.rows = c.rows,
                                    .depth = a.columns,
                                    .columns = c.columns,
                                    .a = a.data,
                                    .a_stride = a.row_stride,
                                    .b = b.data,
                                    .b_strides = {b.row_stride, b.column_stride},
                                    .c = c.data,
                                    .c_stride = c.row_stride,
                                    .scale = scale,
                                    .accumulates = true});
}

void add_product(Complex scale, const StridedMatrix<Complex>& a, const StridedMatrix<Complex>& b,
                 const StridedMatrix<Complex>& c) {
  if (std::min({c.rows, c.columns, a.columns}) < kMaxPlainBlock) {
    return for_each_element(c, [&](int64_t row, int64_t column) {
      Complex sum = 0;
      for (int64_t k = 0; k < a.columns; ++k) sum += a(row, k) * b(k, column);
      c(row, column) += scale * sum;
    });
  }
  const Temporary<Complex> product(c.rows, c.columns);
  multiply_complex(Temporary<Complex>(a).tensor, Temporary<Complex>(b).tensor, product.tensor);
  for_each_element(c, [&](int64_t row, int64_t column) { c(row, column) += scale * product(row, column); });
}

template <class T>
void rescale(T factor, const StridedMatrix<T>& c) {
  if (factor == T(1)) return;
  for_each_element(c,
                   [&](int64_t row, int64_t column) { c(row, column) = factor == T(0) ? 0 : factor * c(row, column); });
}

template <class T>
void substitute(const StridedMatrix<T>& a, const StridedMatrix<T>& x, bool upper, bool unit_diagonal) {
  // Eight columns at a time, whose sums are independent and stay in registers.
  constexpr int64_t kWidth = 8;
  const auto solve_columns = [&]<int64_t Width>(int64_t column) {
    for (int64_t turn = 0; turn < a.rows; ++turn) {
      const int64_t row = upper ? a.rows - 1 - turn : turn;
      T* const target = &x(row, column);
      T sums[Width];
      std::copy_n(target, Width, sums);
      for (int64_t k = upper ? row + 1 : 0; k < (upper ? a.rows : row); ++k) {
        const T factor = a(row, k);
        const T* const solved = &x(k, column);
#pragma GCC unroll 8
        for (int64_t i = 0; i < Width; ++i) sums[i] -= factor * solved[i];
      }
      if (!unit_diagonal) {
        const T divisor = a(row, row);
#pragma GCC unroll 8
        for (int64_t i = 0; i < Width; ++i) sums[i] /= divisor;
      }
      std::copy_n(sums, Width, target);
    }
  };
  int64_t column = 0;
  for (; column + kWidth <= x.columns; column += kWidth) solve_columns.template operator()<kWidth>(column);
  for (; column < x.columns; ++column) solve_columns.template operator()<1>(column);
}

/// The rows of X are contiguous.
template <class T>
void solve_by_halves(const StridedMatrix<T>& a, const StridedMatrix<T>& x, bool upper, bool unit_diagonal) {
  if (a.rows <= kMaxPlainBlock) return substitute(a, x, upper, unit_diagonal);
  const int64_t first_size = divide_up(a.rows / 2, kMaxPlainBlock) * kMaxPlainBlock;
  const int64_t second_size = a.rows - first_size;
  const int64_t first = upper ? second_size : 0;
  const int64_t second = upper ? 0 : first_size;
  const StridedMatrix<T> solved = x.block(first, 0, first_size, x.columns);
  const StridedMatrix<T> rest = x.block(second, 0, second_size, x.columns);
  solve_by_halves(a.block(first, first, first_size, first_size), solved, upper, unit_diagonal);
  add_product(T(-1), a.block(second, first, second_size, first_size), solved, rest);
  solve_by_halves(a.block(second, second, second_size, second_size), rest, upper, unit_diagonal);
}

/// The lower triangle of C += scale * A A^T.
void add_gram_matrix(double scale, const StridedMatrix<double>& a, const StridedMatrix<double>& c) {
  constexpr int64_t kBand = 96;
  const Temporary<double> rows(a);
  for (int64_t first = 0; first < c.rows; first += kBand) {
    const int64_t size = std::min(kBand, c.rows - first);
    const StridedMatrix<double> band = rows.block(first, 0, size, a.columns);
    add_product(scale, band, rows.block(0, 0, first, a.columns).transposed(), c.block(first, 0, size, first));
    const StridedMatrix<double> corner = c.block(first, first, size, size);
    const Temporary<double> whole(corner);
    add_product(scale, band, band.transposed(), whole);
    for (int64_t row = 0; row < size; ++row) {
      for (int64_t column = 0; column <= row; ++column) corner(row, column) = whole(row, column);
    }
  }
}

/// An argument of a BLAS routine, which is column-major, as `operation` sees it: 'N' plain, 'T' transposed or 'C'
/// adjoint. The sizes are those after the operation.
template <class T>
class Operand : public StridedMatrix<T> {
 public:
  Operand(const double* elements, int row_count, int column_count, int stride, char operation = 'N')
      : StridedMatrix<T>{reinterpret_cast<T*>(const_cast<double*>(elements)), row_count, column_count,
                         operation == 'N' ? 1 : stride, operation == 'N' ? stride : 1} {
    if (operation != 'C' || std::is_same_v<T, double>) return;
    const Temporary<T>& copy = conjugated_.emplace(*this);
    for_each_element<T>(copy, [&](int64_t row, int64_t column) { copy(row, column) = conjugate(copy(row, column)); });
    static_cast<StridedMatrix<T>&>(*this) = copy;
  }

 private:
  std::optional<Temporary<T>> conjugated_;
};

/// As a column.
template <class T>
StridedMatrix<T> vector_operand(const double* elements, int length, int step) {
  return {reinterpret_cast<T*>(const_cast<double*>(elements)), length, 1, step, 1};
}

template <class T>
T number(const double* parts) {
  return *reinterpret_cast<const T*>(parts);
}

template <class T>
void multiply_and_add(T alpha, const StridedMatrix<T>& a, const StridedMatrix<T>& b, T beta,
                      const StridedMatrix<T>& c) {
  // Every long factorisation comes through here.
  check_interrupt();
  rescale(beta, c);
  add_product(alpha, a, b, c);
}

/// y += alpha * A x, from the lower triangle of a Hermitian A.
template <class T>
void add_hermitian_product(T alpha, const StridedMatrix<T>& a, const StridedMatrix<T>& x, const StridedMatrix<T>& y) {
  check_interrupt();
  const int64_t band = std::is_same_v<T, double> ? 16 : a.rows;
  for (int64_t first = 0; first < a.rows; first += band) {
    const int64_t end = std::min(first + band, a.rows);
    for (int64_t column = first; column < end; ++column) {
      const T factor = alpha * x(column, 0);
      T sum = std::real(a(column, column)) * x(column, 0);
      for (int64_t row = column + 1; row < end; ++row) {
        y(row, 0) += a(row, column) * factor;
        sum += conjugate(a(row, column)) * x(row, 0);
      }
      y(column, 0) += alpha * sum;
    }
    const StridedMatrix<T> below = a.block(end, first, a.rows - end, end - first);
    add_product(alpha, below, x.block(first, 0, below.columns, 1), y.block(end, 0, below.rows, 1));
    add_product(alpha, below.transposed(), x.block(end, 0, below.rows, 1), y.block(first, 0, below.columns, 1));
  }
}

/// B = alpha * A B, reading one triangle of A.
template <class T>
void multiply_by_triangle(T alpha, const StridedMatrix<T>& a, const StridedMatrix<T>& b, bool upper,
                          bool unit_diagonal) {
  const Temporary<T> whole(a);
  for (int64_t row = 0; row < a.rows; ++row) {
    std::fill(&whole(row, upper ? 0 : row + 1), &whole(row, upper ? row : a.rows), T(0));
    if (unit_diagonal) whole(row, row) = 1;
  }
  multiply_and_add<T>(alpha, whole, Temporary<T>(b), 0, b);
}

/// Calls `left_routine(A, B, is_upper)` for a triangular routine that may have A on either side.
template <class T, class Routine>
void on_the_left(char side, char triangle, char operation, int m, int n, const double* a, int lda, double* b, int ldb,
                 const Routine& left_routine) {
  const int order = side == 'L' ? m : n;
  const Operand<T> left(a, order, order, lda, operation);
  const Operand<T> right(b, m, n, ldb);
  const bool upper = (triangle == 'U') == (operation == 'N');
  if (side == 'L') return left_routine(left, right, upper);
  left_routine(left.transposed(), right.transposed(), !upper);
}

}  // namespace

template <class T>
void solve_in_place(const StridedMatrix<T>& a, const StridedMatrix<T>& b, bool upper, bool unit_diagonal) {
  if (b.column_stride != 1 && b.columns > 1) {
    const Temporary<T> rows(b);
    solve_in_place<T>(a, rows, upper, unit_diagonal);
    return copy_matrix<T>(rows, b);
  }
  if (a.rows <= kMaxPlainBlock) return substitute(a, b, upper, unit_diagonal);
  if (a.column_stride != 1) return solve_in_place<T>(Temporary<T>(a), b, upper, unit_diagonal);
  constexpr int64_t kStrip = 32;
  check_interrupt();
  parallel_for(divide_up(b.columns, kStrip), grain_for(a.rows * a.rows * 4), [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kStrip;
    solve_by_halves(a, b.block(0, first, b.rows, std::min(end * kStrip, b.columns) - first), upper, unit_diagonal);
  });
}

template void solve_in_place(const StridedMatrix<double>&, const StridedMatrix<double>&, bool, bool);
template void solve_in_place(const StridedMatrix<Complex>&, const StridedMatrix<Complex>&, bool, bool);

// The routines that Eigen calls. They are hidden, so they never meet a BLAS that the process has.
// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define MODELRUN_BLAS_ROUTINES(T, gemm, gemv, hemv, trsm, trmm, trmv, axpy)                                            \
  extern "C" void gemm(Letter op_a, Letter op_b, Size m, Size n, Size k, In alpha, In a, Size lda, In b, Size ldb,     \
                       In beta, double* c, Size ldc) {                                                                 \
    multiply_and_add<T>(number<T>(alpha), Operand<T>(a, *m, *k, *lda, *op_a), Operand<T>(b, *k, *n, *ldb, *op_b),      \
                        number<T>(beta), Operand<T>(c, *m, *n, *ldc));                                                 \
  }                                                                                                                    \
  extern "C" void gemv(Letter op, Size m, Size n, In alpha, In a, Size lda, In x, Size x_step, In beta, double* y,     \
                       Size y_step) {                                                                                  \
    const int rows = *op == 'N' ? *m : *n, columns = *op == 'N' ? *n : *m;                                             \
    multiply_and_add<T>(number<T>(alpha), Operand<T>(a, rows, columns, *lda, *op),                                     \
                        vector_operand<T>(x, columns, *x_step), number<T>(beta), vector_operand<T>(y, rows, *y_step)); \
  }                                                                                                                    \
  extern "C" void hemv(Letter triangle, Size n, In alpha, In a, Size lda, In x, Size x_step, In beta, double* y,       \
                       Size y_step) {                                                                                  \
    rescale(number<T>(beta), vector_operand<T>(y, *n, *y_step));                                                       \
    add_hermitian_product<T>(number<T>(alpha), Operand<T>(a, *n, *n, *lda, *triangle == 'L' ? 'N' : 'C'),              \
                             vector_operand<T>(x, *n, *x_step), vector_operand<T>(y, *n, *y_step));                    \
  }                                                                                                                    \
  extern "C" void trsm(Letter side, Letter triangle, Letter op, Letter diagonal, Size m, Size n, In alpha, In a,       \
                       Size lda, double* b, Size ldb) {                                                                \
    on_the_left<T>(*side, *triangle, *op, *m, *n, a, *lda, b, *ldb,                                                    \
                   [&](const StridedMatrix<T>& left, const StridedMatrix<T>& right, bool upper) {                      \
                     rescale(number<T>(alpha), right);                                                                 \
                     solve_in_place(left, right, upper, *diagonal == 'U');                                             \
                   });                                                                                                 \
  }                                                                                                                    \
  extern "C" void trmm(Letter side, Letter triangle, Letter op, Letter diagonal, Size m, Size n, In alpha, In a,       \
                       Size lda, double* b, Size ldb) {                                                                \
    on_the_left<T>(*side, *triangle, *op, *m, *n, a, *lda, b, *ldb,                                                    \
                   [&](const StridedMatrix<T>& left, const StridedMatrix<T>& right, bool upper) {                      \
                     multiply_by_triangle(number<T>(alpha), left, right, upper, *diagonal == 'U');                     \
                   });                                                                                                 \
  }                                                                                                                    \
  extern "C" void trmv(Letter triangle, Letter op, Letter diagonal, Size n, In a, Size lda, double* x, Size x_step) {  \
    multiply_by_triangle<T>(1, Operand<T>(a, *n, *n, *lda, *op), vector_operand<T>(x, *n, *x_step),                    \
                            (*triangle == 'U') == (*op == 'N'), *diagonal == 'U');                                     \
  }                                                                                                                    \
  extern "C" void axpy(Size n, In alpha, In x, Size x_step, double* y, Size y_step) {                                  \
    const StridedMatrix<T> from = vector_operand<T>(x, *n, *x_step), to = vector_operand<T>(y, *n, *y_step);           \
    for (int i = 0; i < *n; ++i) to(i, 0) += number<T>(alpha) * from(i, 0);                                            \
  }

using Letter = const char*;
using Size = const int*;
using In = const double*;

MODELRUN_BLAS_ROUTINES(double, dgemm_, dgemv_, dsymv_, dtrsm_, dtrmm_, dtrmv_, daxpy_)
MODELRUN_BLAS_ROUTINES(Complex, zgemm_, zgemv_, zhemv_, ztrsm_, ztrmm_, ztrmv_, zaxpy_)

extern "C" void dsyrk_(Letter triangle, Letter op, Size n, Size k, In alpha, In a, Size lda, In beta, double* c,
                       Size ldc) {
  MODELRUN_CHECK(*beta == 1, "a rank update must add to its matrix");
  const Operand<double> target(c, *n, *n, *ldc, *triangle == 'L' ? 'N' : 'T');
  add_gram_matrix(*alpha, Operand<double>(a, *n, *k, *lda, *op), target);
}
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

}  // namespace modelrun::cpu
