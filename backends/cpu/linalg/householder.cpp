#include "backends/cpu/linalg/householder.h"

#include "backends/cpu/linalg/batches.h"
#include "backends/cpu/threading/balanced_work.h"
#include "core/base/rounding.h"

namespace modelrun::cpu {
namespace {

/// How many reflections pass over the rows at a time. They stay in the second-level cache.
constexpr int64_t kPanel = 32;

/// Replaces x by the real number that a reflection leaves of it, and the rest of the reflection's vector. Returns its
/// scale.
template <class T>
T make_reflector(T* x, int64_t count) {
  double tail = 0;
#pragma omp simd reduction(+ : tail)
  for (int64_t i = 1; i < count; ++i) tail += std::norm(x[i]);
  const T head = x[0];
  const double squares = tail + std::norm(head);
  if (tail == 0 && std::imag(head) == 0 && std::all_of(x + 1, x + count, [](T value) { return value == T(0); }))
    return 0;
  if (squares < 1e-280 || squares > 1e280) {
    const std::span elements(x, count);
    if (const int exponent = largest_exponent<T>(elements); exponent != 0) {
      scale_by_power_of_two<T>(elements, -exponent);
      const T scale = make_reflector(x, count);
      scale_by_power_of_two<T>(elements.first(1), exponent);
      return scale;
    }
  }
  const double diagonal = -std::copysign(std::sqrt(squares), std::real(head));
  const T factor = T(1) / (head - diagonal);
  for (int64_t i = 1; i < count; ++i) x[i] *= factor;
  x[0] = diagonal;
  return (diagonal - head) / diagonal;
}

template <class T>
StridedMatrix<T> rows_between(const StridedMatrix<T>& rows, int64_t begin, int64_t end) {
  return rows.block(begin, 0, end - begin, rows.columns);
}

template <class T>
void reflect_on_threads(const Reflectors<T>& q, int64_t begin, int64_t end, bool adjoint,
                        const StridedMatrix<T>& rows) {
  if (rows.rows <= kReflectedRows) return reflect_rows(q, begin, end, adjoint, rows);
  check_interrupt();
  const int64_t touches = (end - begin) * (rows.columns - begin);
  parallel_for(divide_up(rows.rows, kReflectedRows), grain_for(touches), [&](int64_t first, int64_t last) {
    reflect_rows(q, begin, end, adjoint,
                 rows_between(rows, first * kReflectedRows, std::min(last * kReflectedRows, rows.rows)));
  });
}

}  // namespace

template <class T>
void reduce_to_triangle(const StridedMatrix<T>& columns, T* scales) {
  const Reflectors<T> q{columns, scales};
  const int64_t steps = std::min(columns.rows, columns.columns);
  for (int64_t first = 0; first < steps; first += kPanel) {
    const int64_t end = std::min(first + kPanel, steps);
    for (int64_t step = first; step < end; ++step) {
      scales[step] = make_reflector(&columns(step, step), columns.columns - step);
      reflect_rows(q, step, step + 1, true, rows_between(columns, step + 1, end));
    }
    reflect_on_threads(q, first, end, true, rows_between(columns, end, columns.rows));
  }
}

template <class T>
void reduce_to_tridiagonal(const StridedMatrix<T>& columns, T* scales, double* diagonal, double* beside, T* work) {
  const int64_t order = columns.rows;
  std::fill_n(work, 4 * order, T(0));
  // Each step's change to the rest of the matrix, v w^H + w v^H, waits for the next step's pass over it.
  T *v = work, *w = work + order, *u = work + 2 * order, *product = work + 3 * order;
  for (int64_t step = 0; step < order; ++step) {
    poll_if_long(columns);
    update_hermitian({columns, v, w, u, product}, step, step + 1);
    diagonal[step] = std::real(columns(step, step));
    const int64_t next = step + 1;
    if (next == order) break;
    const T scale = scales[step] = make_reflector(&columns(step, next), order - next);
    beside[step] = std::real(columns(step, next));
    for (int64_t i = next; i < order; ++i) {
      u[i] = i == next ? T(1) : columns(step, i);
      product[i] = 0;
    }
    update_hermitian({columns, v, w, u, product}, next, order);
    T overlap = 0;
    for (int64_t i = next; i < order; ++i) overlap += conjugate(product[i] *= scale) * u[i];
    add_multiple(product + next, -0.5 * scale * overlap, u + next, order - next);
    std::swap(v, u);
    std::swap(w, product);
  }
}

template <class T>
void reduce_to_bidiagonal(const StridedMatrix<T>& columns, T* q_scales, const StridedMatrix<T>& p_vectors, T* p_scales,
                          double* diagonal, double* beside, T* work) {
  const Reflectors<T> q{columns, q_scales};
  // Each step's reflection from the right subtracts multiples of `image`, which waits for the next step's pass.
  T *const image = work, *const piece_sums = work + columns.columns;
  const auto catch_up = [&](int64_t step, int64_t column) {
    if (step == 0 || p_scales[step - 1] == T(0)) return;
    add_multiple(&columns(column, step), -p_scales[step - 1] * conjugate(p_vectors(step - 1, column - 1)), image,
                 columns.columns - step);
  };
  for (int64_t step = 0; step < columns.rows; ++step) {
    poll_if_long(columns);
    catch_up(step, step);
    q_scales[step] = make_reflector(&columns(step, step), columns.columns - step);
    diagonal[step] = std::real(columns(step, step));
    const int64_t next = step + 1, count = columns.rows - next, length = columns.columns - next;
    if (count == 0) break;

    // The number of pieces does not depend on that of the threads, so neither does the rounding.
    const int64_t pieces = count * length >= 2 * grain_for(2) ? kBidiagonalPieces : 1;
    T* const u = &p_vectors(step, step);
    const auto pass_over = [&](int64_t first_piece, int64_t end_piece) {
      for (int64_t piece = first_piece; piece < end_piece; ++piece) {
        T* const sum = piece_sums + piece * columns.columns;
        std::fill_n(sum, length, T(0));
        const auto [begin, end] = Range{next, columns.rows}.piece(piece, pieces);
        for (int64_t first = begin; first < end; first += kReflectedRows) {
          const int64_t last = std::min(first + kReflectedRows, end);
          for (int64_t i = first; i < last; ++i) catch_up(step, i);
          reflect_rows(q, step, next, true, rows_between(columns, first, last));
          for (int64_t i = first; i < last; ++i) {
            u[i - next] = conjugate(columns(i, step));
            if (i > next) add_multiple(sum, u[i - next], &columns(i, next), length);
          }
        }
      }
    };
    pieces == 1 ? pass_over(0, 1) : parallel_for(pieces, 1, pass_over);

    const T head = u[0];
    p_scales[step] = make_reflector(u, count);
    beside[step] = std::real(std::exchange(u[0], T(1)));
    if (p_scales[step] == T(0)) continue;
    // The sums are of the vector before make_reflector() divided it. Those of a tiny one may have underflowed.
    std::copy_n(&columns(next, next), length, image);
    if (std::abs(beside[step]) > 1e-100) {
      for (int64_t piece = 0; piece < pieces; ++piece)
        add_multiple(image, T(1) / (head - beside[step]), piece_sums + piece * columns.columns, length);
    } else {
      for (int64_t i = 1; i < count; ++i) add_multiple(image, u[i], &columns(next + i, next), length);
    }
  }
}

template <class T>
void multiply_by_reflectors(const Reflectors<T>& q, int64_t count, bool adjoint, const StridedMatrix<T>& rows) {
  for (int64_t done = 0; done < count; done += kPanel) {
    const int64_t size = std::min(kPanel, count - done);
    const int64_t first = adjoint ? done : count - done - size;
    reflect_on_threads(q, first, first + size, adjoint, rows);
  }
}

template <class T>
void expand_reflectors(const Reflectors<T>& q, int64_t count, const StridedMatrix<T>& rows) {
  // A row of the identity is zero where the later reflections act.
  for (int64_t end = std::min(count, rows.rows); end > 0; end -= kPanel) {
    const int64_t first = std::max<int64_t>(end - kPanel, 0);
    reflect_on_threads(q, first, end, false, rows_between(rows, first, rows.rows));
  }
}

#define MODELRUN_INSTANTIATE(T)                                                                                       \
  template void reduce_to_triangle(const StridedMatrix<T>&, T*);                                                      \
  template void reduce_to_tridiagonal(const StridedMatrix<T>&, T*, double*, double*, T*);                             \
  template void reduce_to_bidiagonal(const StridedMatrix<T>&, T*, const StridedMatrix<T>&, T*, double*, double*, T*); \
  template void multiply_by_reflectors(const Reflectors<T>&, int64_t, bool, const StridedMatrix<T>&);                 \
  template void expand_reflectors(const Reflectors<T>&, int64_t, const StridedMatrix<T>&);
MODELRUN_INSTANTIATE(double)
MODELRUN_INSTANTIATE(Complex)

}  // namespace modelrun::cpu
