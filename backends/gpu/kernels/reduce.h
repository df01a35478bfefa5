#pragma once

#include "backends/gpu/kernels/elements.h"
#include "backends/reduction.h"
#include "backends/scalar_formulas.h"

namespace modelrun::gpu {

inline constexpr int kReduceLanes = 256;

/// Reduces pieces of an axis, to [pieces][outer][inner]. V is double or int64_t, so float32 sums lose nothing to their
/// order. A team takes one piece of several results, and gives `depth` lanes to each.
template <class V>
struct Reduce {
  static constexpr int kMaxLanes = kReduceLanes;
  struct Shared {
    V partial[kReduceLanes];
  };

  Array input;
  Array out;
  /// One for each result: what SumOfSquares subtracts, or what is located.
  Array reference;
  Axis axis;
  Reduction reduction = Reduction::Sum;
  /// Whether the terms are the places that hold the reference. The reduction is then Minimum.
  bool locates = false;
  double divisor = 1;
  int64_t piece_length = 0;
  /// A power of two.
  int depth = 1;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    V* partial = team.shared().partial;
    const int width = kReduceLanes / depth;
    const int64_t results = axis.outer * axis.inner;
    const int64_t teams_per_piece = divide_up(results, width);
    const int64_t piece = team.index() / teams_per_piece;
    const int64_t first_result = team.index() % teams_per_piece * width;

    team.each([&](int lane) {
      // Neighbouring lanes read neighbouring memory.
      const int slot = axis.inner == 1 ? lane / depth : lane % width;
      const int turn = axis.inner == 1 ? lane % depth : lane / width;
      const bool has_work = first_result + slot < results;
      partial[turn * width + slot] = has_work ? fold(first_result + slot, piece, turn) : identity();
    });
    for (int half = kReduceLanes / 2; half >= width; half /= 2) {
      team.each([&](int lane) {
        if (lane < half) partial[lane] = combine(partial[lane], partial[lane + half]);
      });
    }
    team.each([&](int lane) {
      if (lane >= width || first_result + lane >= results) return;
      V total = partial[lane];
      if constexpr (std::is_floating_point_v<V>) total /= divisor;
      store(out, piece * results + first_result + lane, total);
    });
  }

  MODELRUN_DEVICE V fold(int64_t result, int64_t piece, int turn) const {
    const int64_t start = result / axis.inner * axis.length * axis.inner + result % axis.inner;
    const int64_t end = std::min((piece + 1) * piece_length, axis.length);
    const V mark = reference.data != nullptr ? load<V>(reference, result) : V(0);
    V total = identity();
    for (int64_t place = piece * piece_length + turn; place < end; place += depth) {
      V term = load<V>(input, start + place * axis.inner);
      if (locates) {
        // NOLINTNEXTLINE(misc-redundant-expression)
        term = term == mark || (term != term && mark != mark) ? static_cast<V>(place) : identity();
      } else if (reduction == Reduction::SumOfSquares) {
        term = (term - mark) * (term - mark);
      }
      total = combine(total, term);
    }
    return total;
  }

  MODELRUN_DEVICE V identity() const {
    using Limits = std::numeric_limits<V>;
    if (reduction == Reduction::Maximum) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    if (reduction == Reduction::Minimum) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return reduction == Reduction::Product ? 1 : 0;
  }

  MODELRUN_DEVICE V combine(V a, V b) const {
    if (reduction == Reduction::Maximum) return scalar::maximum(a, b);
    if (reduction == Reduction::Minimum) return scalar::minimum(a, b);
    return reduction == Reduction::Product ? a * b : a + b;
  }
};

}  // namespace modelrun::gpu
