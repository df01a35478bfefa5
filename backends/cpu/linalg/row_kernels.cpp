#include "backends/cpu/linalg/row_kernels.h"

#include <algorithm>

#include "core/tensor/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/row_kernels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kDoubles;
using Vector = hn::Vec<decltype(kDoubles)>;
constexpr int64_t kLanes = hn::MaxLanes(kDoubles);

/// Where whole vectors take over from single elements. Counting from the end keeps the same elements together while a
/// factorisation shortens its rows from the front.
template <class T>
int64_t start_of_vectors(int64_t begin, int64_t end) {
  return std::is_same_v<T, double> ? begin + (end - begin) % kLanes : end;
}

template <int Count, class T>
HWY_INLINE void reflect_group(const T* v, int64_t head, int64_t end, T scale, T* rows, int64_t stride) {
  const int64_t split = start_of_vectors<T>(head + 1, end);
  T projections[Count];
  for (int r = 0; r < Count; ++r) {
    projections[r] = rows[r * stride + head];
    for (int64_t i = head + 1; i < split; ++i) projections[r] += rows[r * stride + i] * conjugate(v[i]);
  }
  [[maybe_unused]] Vector sums[Count];
  if constexpr (std::is_same_v<T, double>) {
    if (split < end) {
#pragma GCC unroll 8
      for (int r = 0; r < Count; ++r) sums[r] = hn::Zero(kDoubles);
      for (int64_t i = split; i < end; i += kLanes) {
        const Vector shared = hn::LoadU(kDoubles, v + i);
#pragma GCC unroll 8
        for (int r = 0; r < Count; ++r)
          sums[r] = hn::MulAdd(hn::LoadU(kDoubles, rows + r * stride + i), shared, sums[r]);
      }
#pragma GCC unroll 8
      for (int r = 0; r < Count; ++r) {
        projections[r] += hn::ReduceSum(kDoubles, sums[r]);
        sums[r] = hn::Set(kDoubles, projections[r] * scale);
      }
      for (int64_t i = split; i < end; i += kLanes) {
        const Vector shared = hn::LoadU(kDoubles, v + i);
#pragma GCC unroll 8
        for (int r = 0; r < Count; ++r) {
          double* const at = rows + r * stride + i;
          hn::StoreU(hn::NegMulAdd(sums[r], shared, hn::LoadU(kDoubles, at)), kDoubles, at);
        }
      }
    }
  }
  for (int r = 0; r < Count; ++r) {
    const T factor = projections[r] * scale;
    rows[r * stride + head] -= factor;
    for (int64_t i = head + 1; i < split; ++i) rows[r * stride + i] -= factor * v[i];
  }
}

/// A few rows stay in the nearest cache while all the reflections pass over them.
template <int Count, class T>
void reflect_in_groups(const Reflectors<T>& q, int64_t begin, int64_t end, bool adjoint, const StridedMatrix<T>& rows) {
  int64_t row = 0;
  for (; row + Count <= rows.rows; row += Count) {
    for (int64_t turn = begin; turn < end; ++turn) {
      const int64_t step = adjoint ? turn : begin + end - 1 - turn;
      const T scale = adjoint ? conjugate(q.scales[step]) : q.scales[step];
      if (scale == T(0)) continue;
      reflect_group<Count>(&q.vectors(step, 0), step, rows.columns, scale, &rows(row, 0), rows.row_stride);
    }
  }
  if constexpr (Count > 1) {
    if (row < rows.rows)
      reflect_in_groups<1>(q, begin, end, adjoint, rows.block(row, 0, rows.rows - row, rows.columns));
  }
}

/// Makes the reflections `head` and `head + 1` in one trip through a group of rows. `overlap` is the inner product of
/// their vectors.
HWY_INLINE void reflect_twice(const Reflectors<double>& q, int64_t head, double overlap, bool adjoint,
                              const StridedMatrix<double>& rows) {
  const double *const v = &q.vectors(head, 0), *const w = &q.vectors(head + 1, 0);
  const int64_t end = rows.columns, split = start_of_vectors<double>(head + 2, end);
  Vector of_v[kReflectedRows], of_w[kReflectedRows];
#pragma GCC unroll 4
  for (int r = 0; r < kReflectedRows; ++r) of_v[r] = of_w[r] = hn::Zero(kDoubles);
  for (int64_t i = split; i < end; i += kLanes) {
    const Vector first = hn::LoadU(kDoubles, v + i), second = hn::LoadU(kDoubles, w + i);
#pragma GCC unroll 4
    for (int r = 0; r < kReflectedRows; ++r) {
      const Vector x = hn::LoadU(kDoubles, rows.data + r * rows.row_stride + i);
      of_v[r] = hn::MulAdd(x, first, of_v[r]);
      of_w[r] = hn::MulAdd(x, second, of_w[r]);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kReflectedRows; ++r) {
    double* const row = rows.data + r * rows.row_stride;
    double a = row[head] + row[head + 1] * v[head + 1], b = row[head + 1];
    for (int64_t i = head + 2; i < split; ++i) {
      a += row[i] * v[i];
      b += row[i] * w[i];
    }
    a += hn::ReduceSum(kDoubles, of_v[r]);
    b += hn::ReduceSum(kDoubles, of_w[r]);
    // The later reflection meets the row as the earlier one left it.
    if (adjoint) {
      a *= q.scales[head];
      b = (b - a * overlap) * q.scales[head + 1];
    } else {
      b *= q.scales[head + 1];
      a = (a - b * overlap) * q.scales[head];
    }
    row[head] -= a;
    row[head + 1] -= a * v[head + 1] + b;
    for (int64_t i = head + 2; i < split; ++i) row[i] -= a * v[i] + b * w[i];
    of_v[r] = hn::Set(kDoubles, a);
    of_w[r] = hn::Set(kDoubles, b);
  }
  double* const data = rows.data;
  const int64_t stride = rows.row_stride;
  for (int64_t i = split; i < end; i += kLanes) {
    const Vector first = hn::LoadU(kDoubles, v + i), second = hn::LoadU(kDoubles, w + i);
#pragma GCC unroll 4
    for (int r = 0; r < kReflectedRows; ++r) {
      double* const at = data + r * stride + i;
      hn::StoreU(hn::NegMulAdd(of_w[r], second, hn::NegMulAdd(of_v[r], first, hn::LoadU(kDoubles, at))), kDoubles, at);
    }
  }
}

HWY_NOINLINE void reflect_in_pairs(const Reflectors<double>& q, int64_t begin, int64_t end, bool adjoint,
                                   const StridedMatrix<double>& rows) {
  const int64_t pairs = (end - begin) / 2, grouped = rows.rows - rows.rows % kReflectedRows;
  CachedVector<double> overlaps(pairs);
  for (int64_t pair = 0, head = begin; pair < pairs; ++pair, head += 2) {
    const double *const v = &q.vectors(head, 0), *const w = &q.vectors(head + 1, 0);
    double sum = v[head + 1];
#pragma omp simd reduction(+ : sum)
    for (int64_t i = head + 2; i < rows.columns; ++i) sum += v[i] * w[i];
    overlaps[pair] = sum;
  }
  const int64_t unpaired = begin + 2 * pairs;
  for (int64_t row = 0; row < grouped; row += kReflectedRows) {
    const StridedMatrix<double> group = rows.block(row, 0, kReflectedRows, rows.columns);
    if (!adjoint) reflect_in_groups<kReflectedRows>(q, unpaired, end, adjoint, group);
    for (int64_t turn = 0; turn < pairs; ++turn) {
      const int64_t pair = adjoint ? turn : pairs - 1 - turn;
      reflect_twice(q, begin + 2 * pair, overlaps[pair], adjoint, group);
    }
    if (adjoint) reflect_in_groups<kReflectedRows>(q, unpaired, end, adjoint, group);
  }
  reflect_in_groups<1>(q, begin, end, adjoint, rows.block(grouped, 0, rows.rows - grouped, rows.columns));
}

void reflect_real_rows(const Reflectors<double>& q, int64_t begin, int64_t end, bool adjoint,
                       const StridedMatrix<double>& rows) {
  // The choice must not depend on how many groups a thread was given, or the rounding would.
  constexpr int64_t kMinPairedLength = 32;
  const int64_t paired = (end - begin) / 2 * 2;
  // A reflection that does nothing must not spread an infinity, so it cannot be one of a pair.
  const bool pairs = rows.rows >= kReflectedRows && rows.columns >= kMinPairedLength && paired > 0 &&
                     std::count(q.scales + begin, q.scales + begin + paired, 0) == 0;
  if (pairs) return reflect_in_pairs(q, begin, end, adjoint, rows);
  reflect_in_groups<kReflectedRows>(q, begin, end, adjoint, rows);
}

void add_real_multiple(double* target, double factor, const double* source, int64_t count) {
  const int64_t split = start_of_vectors<double>(0, count);
  for (int64_t i = 0; i < split; ++i) target[i] += factor * source[i];
  for (int64_t i = split; i < count; i += kLanes) {
    const Vector sum =
        hn::MulAdd(hn::Set(kDoubles, factor), hn::LoadU(kDoubles, source + i), hn::LoadU(kDoubles, target + i));
    hn::StoreU(sum, kDoubles, target + i);
  }
}

template <class T>
void update_columns(const HermitianUpdate<T>& update, int64_t begin, int64_t end) {
  const auto [columns, v, w, u, product] = update;
  const int64_t order = columns.columns;
  for (int64_t own = begin; own < end; ++own) {
    T* const column = &columns(own, 0);
    const T own_v = conjugate(v[own]), own_w = conjugate(w[own]), own_u = u[own];
    column[own] = std::real(column[own]) - 2 * std::real(v[own] * own_w);
    T sum = column[own] * own_u;
    const int64_t split = start_of_vectors<T>(own + 1, order);
    for (int64_t i = own + 1; i < split; ++i) {
      column[i] -= v[i] * own_w + w[i] * own_v;
      product[i] += column[i] * own_u;
      sum += conjugate(column[i]) * u[i];
    }
    if constexpr (std::is_same_v<T, double>) {
      Vector sums = hn::Zero(kDoubles), other_sums = sums;
      for (int64_t i = split; i < order; i += kLanes) {
        Vector x = hn::NegMulAdd(hn::LoadU(kDoubles, v + i), hn::Set(kDoubles, own_w), hn::LoadU(kDoubles, column + i));
        x = hn::NegMulAdd(hn::LoadU(kDoubles, w + i), hn::Set(kDoubles, own_v), x);
        hn::StoreU(x, kDoubles, column + i);
        hn::StoreU(hn::MulAdd(x, hn::Set(kDoubles, own_u), hn::LoadU(kDoubles, product + i)), kDoubles, product + i);
        // Two sums take turns, so that neither waits for its last addition.
        const Vector added = hn::MulAdd(x, hn::LoadU(kDoubles, u + i), sums);
        sums = other_sums;
        other_sums = added;
      }
      if (split < order) sum += hn::ReduceSum(kDoubles, hn::Add(sums, other_sums));
    }
    product[own] += sum;
  }
}

void update_real_columns(const HermitianUpdate<double>& update, int64_t begin, int64_t end) {
  update_columns(update, begin, end);
}

/// All the rotations pass over a narrow copy of the rows, which is contiguous and stays in cache.
void rotate_in_strips(std::span<const Rotation> rotations, const StridedMatrix<double>& rows) {
  constexpr int kVectors = 4;
  constexpr int64_t kWidth = kVectors * kLanes;
  CachedVector<double> copy(rows.rows * kWidth);
  double* const strip = copy.data();
  for (int64_t first = 0; first < rows.columns; first += kWidth) {
    const StridedMatrix<double> original = rows.block(0, first, rows.rows, std::min(kWidth, rows.columns - first));
    const StridedMatrix<double> copied{strip, rows.rows, original.columns, kWidth, 1};
    copy_matrix(original, copied);
    for (size_t next = 0; next < rotations.size();) {
      int64_t held = rotations[next].x;
      Vector x[kVectors];
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) x[i] = hn::LoadU(kDoubles, strip + held * kWidth + i * kLanes);
      for (; next < rotations.size() && rotations[next].x == held; ++next) {
        const Rotation rotation = rotations[next];
        const Vector cosine = hn::Set(kDoubles, rotation.cosine), sine = hn::Set(kDoubles, rotation.sine);
#pragma GCC unroll 4
        for (int i = 0; i < kVectors; ++i) {
          const Vector y = hn::LoadU(kDoubles, strip + rotation.y * kWidth + i * kLanes);
          hn::StoreU(hn::MulAdd(cosine, x[i], hn::Mul(sine, y)), kDoubles, strip + held * kWidth + i * kLanes);
          x[i] = hn::NegMulAdd(sine, x[i], hn::Mul(cosine, y));
        }
        held = rotation.y;
      }
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) hn::StoreU(x[i], kDoubles, strip + held * kWidth + i * kLanes);
    }
    copy_matrix(copied, original);
  }
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(reflect_real_rows);
HWY_EXPORT(add_real_multiple);
HWY_EXPORT(update_real_columns);
HWY_EXPORT(rotate_in_strips);

void reflect_rows(const Reflectors<double>& q, int64_t begin, int64_t end, bool adjoint,
                  const StridedMatrix<double>& rows) {
  HWY_DYNAMIC_DISPATCH(reflect_real_rows)(q, begin, end, adjoint, rows);
}

void reflect_rows(const Reflectors<Complex>& q, int64_t begin, int64_t end, bool adjoint,
                  const StridedMatrix<Complex>& rows) {
  HWY_STATIC_DISPATCH(reflect_in_groups)<1>(q, begin, end, adjoint, rows);
}

void add_multiple(double* target, double factor, const double* source, int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_real_multiple)(target, factor, source, count);
}

void add_multiple(Complex* target, Complex factor, const Complex* source, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] += factor * source[i];
}

void update_hermitian(const HermitianUpdate<double>& update, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(update_real_columns)(update, begin, end);
}

void update_hermitian(const HermitianUpdate<Complex>& update, int64_t begin, int64_t end) {
  HWY_STATIC_DISPATCH(update_columns)(update, begin, end);
}

void rotate_rows(std::span<const Rotation> rotations, const StridedMatrix<double>& rows) {
  HWY_DYNAMIC_DISPATCH(rotate_in_strips)(rotations, rows);
}

}  // namespace modelrun::cpu
#endif
