#pragma once

#include "backends/gpu/kernels/team.h"
#include "backends/normalization.h"

// A team takes one contiguous row. It reads the row once, unless it is very long.

namespace modelrun::gpu {

inline constexpr int kMaxRowLanes = 512;

/// The size of a team: whole warps, with a quad for each lane where the row is short enough.
constexpr int row_lanes(int64_t length) {
  const int64_t lanes = divide_up(length, kQuad * kWarpLanes) * kWarpLanes;
  return lanes < kMaxRowLanes ? static_cast<int>(lanes) : kMaxRowLanes;
}

/// A row that a team holds in its registers. The part that they have no room for is read again for each pass.
/// read(column, width) gives a quad of it.
template <class V, class Team, class Read>
class HeldRow {
 public:
  MODELRUN_DEVICE HeldRow(Team& team, int64_t length, const Read& read) : team_(team), length_(length), read_(read) {
    team_.each([&](int lane) {
      MODELRUN_UNROLL
      for (int k = 0; k < kHeldQuads; ++k) {
        const int64_t column = column_of(lane, k);
        held_[lane].quads[k] = column < length_ ? read_(column, quad_count(column, length_)) : Quad<V>::of(0);
      }
    });
  }

  /// Calls visit(values, column, width) for the quads that fall to one lane.
  template <class Visit>
  MODELRUN_DEVICE void for_each_quad(int lane, const Visit& visit) {
    MODELRUN_UNROLL
    for (int k = 0; k < kHeldQuads; ++k) {
      const int64_t column = column_of(lane, k);
      if (column < length_) visit(held_[lane].quads[k], column, quad_count(column, length_));
    }
    for (int64_t column = column_of(lane, kHeldQuads); column < length_; column += int64_t{team_.size()} * kQuad) {
      const int width = quad_count(column, length_);
      visit(read_(column, width), column, width);
    }
  }

  /// Combines term(x) over the row.
  template <class Term, class Combine>
  MODELRUN_DEVICE V fold(const Term& term, V first, Combine combine) {
    return team_.reduce(
        [&](int lane) {
          V total = first;
          for_each_quad(lane, [&](Quad<V> values, int64_t /*column*/, int width) {
            MODELRUN_UNROLL
            for (int i = 0; i < kQuad; ++i) {
              if (i < width) total = combine(total, term(values[i]));
            }
          });
          return total;
        },
        combine);
  }

 private:
  /// With kMaxRowLanes, a row of 4,096.
  static constexpr int kHeldQuads = 2;
  struct Share {
    Quad<V> quads[kHeldQuads];
  };

  MODELRUN_DEVICE int64_t column_of(int lane, int k) const { return (k * team_.size() + lane) * kQuad; }

  Team& team_;
  int64_t length_;
  const Read& read_;
  typename Team::template Private<Share> held_;
};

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
    HeldRow<float, Team, decltype(read)> row(team, length, read);
    const float peak = row.fold([](float x) { return x; }, -kInfinity, Larger());
    const float base = peak == -kInfinity && kind == Softmax::Safe ? 0 : peak;
    const float total = row.fold([&](float x) { return std::exp(x - base); }, 0.0F, Plus());
    const float log_total = std::log(total);
    team.each([&](int lane) {
      row.for_each_quad(lane, [&](Quad<float> values, int64_t column, int width) {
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
    HeldRow<V, Team, decltype(read)> row(team, length, read);
    const auto count = static_cast<V>(length);
    const V centre = centered ? row.fold([](V x) { return x; }, V(0), Plus()) / count : V(0);
    const V squares = row.fold([&](V x) { return (x - centre) * (x - centre); }, V(0), Plus());
    const V scale = 1 / std::sqrt(squares / count + epsilon);

    team.each([&](int lane) {
      row.for_each_quad(lane, [&](Quad<V> values, int64_t column, int width) {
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
