#include "backends/cpu/linalg/qr_iteration.h"

#include <cfloat>
#include <cmath>

#include "backends/cpu/linalg/batches.h"
#include "backends/cpu/linalg/row_kernels.h"
#include "core/base/rounding.h"
#include "core/tensor/allocator.h"

namespace modelrun::cpu {
namespace {

constexpr double kRoundoff = DBL_EPSILON / 2;
/// Two or three are usual.
constexpr int64_t kMaxSweepsPerValue = 30;

/// Saves up rotations, since many at once take one trip through memory.
class RotatedRows {
 public:
  explicit RotatedRows(const StridedMatrix<double>& rows) : rows_(rows) {}

  void rotate(int64_t x, int64_t y, double cosine, double sine) {
    if (rows_.rows == 0) return;
    if (rows_.columns <= kMaxNarrowRow) {
      for (int64_t i = 0; i < rows_.columns; ++i) {
        const double first = rows_(x, i), second = rows_(y, i);
        rows_(x, i) = cosine * first + sine * second;
        rows_(y, i) = cosine * second - sine * first;
      }
      return;
    }
    pending_.push_back({static_cast<int32_t>(x), static_cast<int32_t>(y), cosine, sine});
    if (std::ssize(pending_) >= kSweepsAtOnce * rows_.rows) flush();
  }

  void flush() {
    if (pending_.empty()) return;
    parallel_for(
        divide_up(rows_.columns, kStrip), grain_for(std::ssize(pending_) * 8), [&](int64_t begin, int64_t end) {
          const int64_t first = begin * kStrip;
          rotate_rows(pending_, rows_.block(0, first, rows_.rows, std::min(end * kStrip, rows_.columns) - first));
        });
    pending_.clear();
  }

 private:
  static constexpr int64_t kMaxNarrowRow = 8;
  static constexpr int64_t kSweepsAtOnce = 32;
  static constexpr int64_t kStrip = 32;

  StridedMatrix<double> rows_;
  CachedVector<Rotation> pending_;
};

/// std::hypot is several times slower, and seldom needed.
double length_of(double x, double y) {
  const double squares = x * x + y * y;
  return squares > 1e-290 ? std::sqrt(squares) : std::hypot(x, y);
}

/// The rotation that takes (x, y) to (length, 0).
struct Givens {
  Givens(double x, double y) : length(length_of(x, y)) {
    // A subnormal length has too few digits for the cosine and sine to be those of one angle.
    if (length < DBL_MIN) return;
    cosine = x / length;
    sine = y / length;
  }

  double length;
  double cosine = 1;
  double sine = 0;
};

/// Calls sweep(first, last) on the last block of the band that has no negligible element beside its diagonal, until
/// there is none.
template <class Sweep>
void deflate(std::span<double> diagonal, double* beside, double tolerance, const Sweep& sweep) {
  const int64_t order = std::ssize(diagonal);
  double largest = 0;
  for (int64_t i = 0; i < order; ++i)
    largest = std::max({largest, std::abs(diagonal[i]), i + 1 < order ? std::abs(beside[i]) : 0});
  // The shift would not reach the end of a block whose elements are further apart than this.
  const double floor = largest * kRoundoff * kRoundoff;
  int64_t sweeps = 0;
  for (int64_t last = order - 1; last > 0;) {
    int64_t first = last;
    for (; first > 0; --first) {
      const double neighbours = std::abs(diagonal[first - 1]) + std::abs(diagonal[first]);
      if (std::abs(beside[first - 1]) > std::max(tolerance * neighbours, floor)) continue;
      beside[first - 1] = 0;
      break;
    }
    if (first == last) {
      --last;
      continue;
    }
    check_converged(++sweeps <= kMaxSweepsPerValue * order);
    if (sweeps % 64 == 0) check_interrupt();
    sweep(first, last);
  }
}

void swap_rows(const StridedMatrix<double>& rows, int64_t first, int64_t second) {
  if (rows.rows > 0) std::swap_ranges(&rows(first, 0), &rows(first, rows.columns), &rows(second, 0));
}

/// By selection, which moves each vector at most once.
template <class Before>
void sort_with_vectors(std::span<double> values, Before before, const StridedMatrix<double>& vectors,
                       const StridedMatrix<double>& more_vectors) {
  if (vectors.rows == 0 && more_vectors.rows == 0) return std::sort(values.begin(), values.end(), before);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t chosen = std::min_element(values.begin() + i, values.end(), before) - values.begin();
    if (chosen == i) continue;
    std::swap(values[i], values[chosen]);
    swap_rows(vectors, i, chosen);
    swap_rows(more_vectors, i, chosen);
  }
}

/// Of the matrix with rows (a, b) and (0, c).
double smaller_singular_value(double a, double b, double c) {
  a = std::abs(a);
  c = std::abs(c);
  const double larger = (length_of(a + c, b) + length_of(a - c, b)) / 2;
  return a / larger * c;
}

/// The steps of Golub and Kahan's iteration, each on the block from `first` to `last`.
struct Bidiagonal {
  /// Splits the block at a zero on its diagonal, which the shifted sweep would not get past.
  void split_at(int64_t zero, int64_t first, int64_t last) {
    d[zero] = 0;
    const bool clears_row = zero < last;
    double stray = std::exchange(e[clears_row ? zero : zero - 1], 0);
    const int64_t step = clears_row ? 1 : -1, end = clears_row ? last : first;
    for (int64_t i = zero + step;; i += step) {
      const Givens turn(d[i], stray);
      d[i] = turn.length;
      (clears_row ? left : right).rotate(i, zero, turn.cosine, turn.sine);
      if (i == end) break;
      double& next = e[clears_row ? i : i - 1];
      stray = -turn.sine * next;
      next *= turn.cosine;
    }
  }

  void sweep(int64_t first, int64_t last) {
    const double shift = smaller_singular_value(d[last - 1], e[last - 1], d[last]);
    double x = (std::abs(d[first]) - shift) * (std::copysign(1.0, d[first]) + shift / d[first]);
    double bulge = e[first];
    for (int64_t i = first; i < last; ++i) {
      const Givens columns(x, bulge);
      if (i > first) e[i - 1] = columns.length;
      const double above = columns.cosine * e[i] - columns.sine * d[i], below = columns.cosine * d[i + 1];
      const Givens rows(columns.cosine * d[i] + columns.sine * e[i], columns.sine * d[i + 1]);
      d[i] = rows.length;
      x = rows.cosine * above + rows.sine * below;
      d[i + 1] = rows.cosine * below - rows.sine * above;
      if (i + 1 < last) {
        bulge = rows.sine * e[i + 1];
        e[i + 1] *= rows.cosine;
      }
      right.rotate(i, i + 1, columns.cosine, columns.sine);
      left.rotate(i, i + 1, rows.cosine, rows.sine);
    }
    e[last - 1] = x;
  }

  double* d;
  double* e;
  RotatedRows left;
  RotatedRows right;
};

}  // namespace

void diagonalize_tridiagonal(std::span<double> diagonal, double* beside, double tolerance,
                             const StridedMatrix<double>& vectors) {
  RotatedRows rows(vectors);
  double *const d = diagonal.data(), *const e = beside;
  deflate(diagonal, beside, tolerance, [&](int64_t first, int64_t last) {
    // Wilkinson's shift: the eigenvalue of the last two rows that is nearer to the last element.
    const double half_gap = (d[last - 1] - d[last]) / 2, corner = e[last - 1];
    const double shift =
        d[last] - corner * (corner / (half_gap + std::copysign(length_of(half_gap, corner), half_gap)));
    double x = d[first] - shift, bulge = e[first];
    for (int64_t i = first; i < last; ++i) {
      const Givens turn(x, bulge);
      if (i > first) e[i - 1] = turn.length;
      const double mixed = (d[i + 1] - d[i]) * turn.sine + 2 * turn.cosine * e[i];
      d[i] += turn.sine * mixed;
      d[i + 1] -= turn.sine * mixed;
      x = turn.cosine * mixed - e[i];
      if (i + 1 < last) {
        bulge = turn.sine * e[i + 1];
        e[i + 1] *= turn.cosine;
      }
      rows.rotate(i, i + 1, turn.cosine, turn.sine);
    }
    e[last - 1] = x;
  });
  rows.flush();
  sort_with_vectors(diagonal, std::less(), vectors, {});
}

void diagonalize_bidiagonal(std::span<double> diagonal, double* beside, double tolerance,
                            const StridedMatrix<double>& left, const StridedMatrix<double>& right) {
  Bidiagonal band{diagonal.data(), beside, RotatedRows(left), RotatedRows(right)};
  deflate(diagonal, beside, tolerance, [&](int64_t first, int64_t last) {
    double largest = std::abs(diagonal[last]);
    for (int64_t i = first; i < last; ++i) largest = std::max({largest, std::abs(diagonal[i]), std::abs(beside[i])});
    for (int64_t i = last; i >= first; --i) {
      if (std::abs(diagonal[i]) <= largest * kRoundoff * kRoundoff) return band.split_at(i, first, last);
    }
    band.sweep(first, last);
  });
  band.left.flush();
  band.right.flush();
  for (int64_t i = 0; i < std::ssize(diagonal); ++i) {
    if (diagonal[i] < 0 && right.rows > 0)
      std::transform(&right(i, 0), &right(i, right.columns), &right(i, 0), std::negate());
    diagonal[i] = std::abs(diagonal[i]);
  }
  sort_with_vectors(diagonal, std::greater(), left, right);
}

}  // namespace modelrun::cpu
