#pragma once

#include "backends/gpu/kernels/fault.h"
#include "backends/reduction.h"

namespace modelrun::gpu {

inline constexpr int kMaxScanLanes = 256;
/// The neighbouring terms that one lane takes.
inline constexpr int kScanRun = 8;

/// Running sums or products along an axis. V is double or int64_t. The order of the arithmetic depends on the sizes
/// alone, so every run gives the same bits. A team takes one piece of one row.
template <class V>
struct Scan {
  static constexpr int kMaxLanes = kMaxScanLanes;
  struct Shared {
    V totals[2][kMaxLanes];
  };

  Array input;
  /// Laid out as the input, which it may be. If absent, the teams only write their totals to `of_pieces`.
  Array out;
  /// [rows][pieces]. With `out`, it has the running totals of the pieces, or is absent if there is one.
  Array of_pieces;
  Axis axis;
  int64_t pieces = 1;
  bool multiplies = false;
  Fault fault;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    const int64_t row = team.index() / pieces;
    const int64_t piece = team.index() % pieces;
    const int64_t start = row / axis.inner * axis.length * axis.inner + row % axis.inner;
    // Calls visit(index, total) with the running total at each of a lane's terms, and returns the last.
    const auto accumulate = [&](int lane, V total, const auto& visit) {
      const int64_t first = (piece * team.size() + lane) * kScanRun;
      for (int64_t place = first; place < first + kScanRun && place < axis.length; ++place) {
        total = combine(total, load<V>(input, start + place * axis.inner));
        visit(start + place * axis.inner, total);
      }
      return total;
    };

    auto& totals = team.shared().totals;
    team.each([&](int lane) { totals[0][lane] = accumulate(lane, identity(), [](int64_t /*index*/, V /*total*/) {}); });
    int side = 0;
    for (int distance = 1; distance < team.size(); distance *= 2, side = 1 - side) {
      team.each([&](int lane) {
        const V own = totals[side][lane];
        totals[1 - side][lane] = lane < distance ? own : combine(totals[side][lane - distance], own);
      });
    }
    team.each([&](int lane) {
      if (out.data == nullptr) {
        if (lane == 0) store(of_pieces, team.index(), totals[side][team.size() - 1]);
        return;
      }
      if (fault.halts()) return;
      V before = piece > 0 ? load<V>(of_pieces, team.index() - 1) : identity();
      if (lane > 0) before = combine(before, totals[side][lane - 1]);
      accumulate(lane, before, [&](int64_t index, V total) { store(out, index, total); });
    });
  }

  MODELRUN_DEVICE V identity() const { return multiplies ? 1 : 0; }
  MODELRUN_DEVICE V combine(V a, V b) const { return multiplies ? a * b : a + b; }
};

}  // namespace modelrun::gpu
