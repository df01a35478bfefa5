#pragma once

#include "backends/gpu/kernels/elements.h"
#include "backends/normalization.h"

// A team takes one contiguous row. It reads the row once for each pass, from the cache after the first.

namespace modelrun::gpu {

inline constexpr int kMaxRowLanes = 512;

/// The size of a team: whole warps, with a quad for each lane where the row is short enough.
constexpr int row_lanes(int64_t length) {
  constexpr int64_t kWarp = 32;
  const int64_t lanes = divide_up(length, kQuad * kWarp) * kWarp;
  return lanes < kMaxRowLanes ? static_cast<int>(lanes) : kMaxRowLanes;
}

/// Calls visit(column, width) for the quads of a row that fall to one lane.
template <class Visit>
MODELRUN_DEVICE void for_each_quad(int lane, int lanes, int64_t length, const Visit& visit) {
  for (int64_t column = int64_t{lane} * kQuad; column < length; column += int64_t{lanes} * kQuad) {
    visit(column, quad_count(column, length));
  }
}

/// Combines term(x) over a row, whose quads come from read(column, width).
template <class V, class Team, class Read, class Term, class Combine>
MODELRUN_DEVICE V fold_row(Team& team, int64_t length, const Read& read, const Term& term, V first, Combine combine) {
  return team.reduce(
      [&](int lane) {
        V total = first;
        for_each_quad(lane, team.size(), length, [&](int64_t column, int width) {
          const Quad<V> values = read(column, width);
          MODELRUN_UNROLL
          for (int i = 0; i < kQuad; ++i) {
            if (i < width) total = combine(total, term(values[i]));
          }
        });
        return total;
      },
      combine);
}

struct SoftmaxRows {
  static constexpr int kMaxLanes = kMaxRowLanes;
  struct Shared {};

  Array input;
  Array out;
  int64_t length = 0;
  Softmax kind = Softmax::Plain;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    const int64_t start = team.index() * length;
    const auto read = [&](int64_t column, int width) { return load_quad<float>(input, start + column, width); };
    const float peak = fold_row(team, length, read, [](float x) { return x; }, -kInfinity, Larger());
    const float base = peak == -kInfinity && kind == Softmax::Safe ? 0 : peak;
    const float total = fold_row(team, length, read, [&](float x) { return std::exp(x - base); }, 0.0F, Plus());
    const float log_total = std::log(total);
    team.each([&](int lane) {
      for_each_quad(lane, team.size(), length, [&](int64_t column, int width) {
        Quad<float> values = read(column, width);
        MODELRUN_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          const float shifted = values[i] - base;
          values[i] = kind == Softmax::Log ? shifted - log_total : (total == 0 ? 0 : std::exp(shifted) / total);
        }
        store_quad(out, start + column, values, width);
      });
    });
  }
};

/// RowNormalization. A lane writes only what it has just read for the last time, so results may replace operands.
template <class V>
struct NormalizeRows {
  static constexpr int kMaxLanes = kMaxRowLanes;
  struct Shared {};

  Array input;
  Array out;
  Array weight;
  Array bias;
  Array residual;
  Array sum;
  Array mean;
  Array inverse_deviation;
  int64_t length = 0;
  bool centered = true;
  V epsilon = 0;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    const int64_t start = team.index() * length;
    const auto read = [&](int64_t column, int width) {
      Quad<V> values = load_quad<V>(input, start + column, width);
      if (residual.data == nullptr) return values;
      const Quad<V> addend = load_quad<V>(residual, start + column, width);
      MODELRUN_UNROLL
      for (int i = 0; i < kQuad; ++i) values[i] += addend[i];
      return values;
    };
    const auto count = static_cast<V>(length);
    const V centre = centered ? fold_row(team, length, read, [](V x) { return x; }, V(0), Plus()) / count : V(0);
    const V squares = fold_row(team, length, read, [&](V x) { return (x - centre) * (x - centre); }, V(0), Plus());
    const V scale = 1 / std::sqrt(squares / count + epsilon);

    team.each([&](int lane) {
      for_each_quad(lane, team.size(), length, [&](int64_t column, int width) {
        Quad<V> values = read(column, width);
        const Quad<V> factors = weight.data != nullptr ? load_quad<V>(weight, column, width) : Quad<V>::of(1);
        const Quad<V> shifts = bias.data != nullptr ? load_quad<V>(bias, column, width) : Quad<V>::of(-V(0));
        if (sum.data != nullptr) store_quad(sum, start + column, values, width);
        MODELRUN_UNROLL
        for (int i = 0; i < kQuad; ++i) values[i] = (values[i] - centre) * scale * factors[i] + shifts[i];
        store_quad(out, start + column, values, width);
      });
      if (lane == 0 && mean.data != nullptr) store(mean, team.index(), centre);
      if (lane == 0 && inverse_deviation.data != nullptr) store(inverse_deviation, team.index(), scale);
    });
  }
};

}  // namespace modelrun::gpu
