#pragma once

#include "backends/gpu/kernels/rows.h"

// Attention in float32 arithmetic, with a running softmax, so that the scores are never stored.

namespace modelrun::gpu {

/// [batch, heads, rows, columns] with stride 1 along the columns.
struct Heads {
  Array array;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;

  MODELRUN_DEVICE int64_t offset(int64_t entry, int64_t head, int64_t row) const {
    return entry * batch_stride + head * head_stride + row * row_stride;
  }
};

/// How many columns of the result one team takes. Deeper values have their scores computed more than once.
inline constexpr int kAttentionColumns = 64;
inline constexpr int kAttentionQuads = kAttentionColumns / kQuad;

struct AttentionOperands {
  Heads query;
  Heads key;
  Heads value;
  /// May be absent.
  Heads mask;
  Heads out;
  int64_t heads = 1;
  /// Query heads for each key head.
  int64_t sharing = 1;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t value_depth = 1;
  float scale = 1;
  float unattended = 0;
  bool causal = false;

  /// What one team works on.
  struct Part {
    int64_t entry;
    int64_t head;
    int64_t key_head;
    int64_t first_query;
    int64_t first_column;
    /// Causality hides the keys from here on.
    int64_t key_end;
  };

  /// Teams count through the columns, the runs of `run` queries, the heads and the batch.
  MODELRUN_DEVICE Part part(int64_t team, int run) const {
    const int64_t column_runs = divide_up(value_depth, kAttentionColumns);
    const int64_t query_runs = divide_up(queries, run);
    const int64_t matrix = team / column_runs / query_runs;
    const int64_t first_query = team / column_runs % query_runs * run;
    return {matrix / heads,
            matrix % heads,
            matrix % heads / sharing,
            first_query,
            team % column_runs * kAttentionColumns,
            causal && first_query + run < keys ? first_query + run : keys};
  }

  /// -inf for a key that lies in the future or does not exist.
  MODELRUN_DEVICE float score(const Part& at, int64_t row, int64_t column, float product) const {
    if (row >= queries || column >= at.key_end || (causal && column > row)) return -kInfinity;
    if (mask.array.data == nullptr) return product * scale;
    return product * scale + mask_bias(mask.array, mask.offset(at.entry, at.head, row) + column);
  }

  static MODELRUN_DEVICE float mask_bias(Array array, int64_t index) {
    if (array.dtype == DType::Bool) return *array.as<uint8_t>(index) != 0 ? 0 : -kInfinity;
    return load<float>(array, index);
  }

  /// For one column of a part with a single query.
  MODELRUN_DEVICE void store_result(const Part& at, int column, float sum, float total) const {
    store(out.array, out.offset(at.entry, at.head, at.first_query) + at.first_column + column,
          total == 0 ? unattended + sum : sum / total);
  }

  /// Zeros beyond `rows` and `columns`.
  static MODELRUN_DEVICE Quad<float> read(const Heads& from, int64_t entry, int64_t head, int64_t row, int64_t rows,
                                          int64_t column, int64_t columns) {
    if (row >= rows || column >= columns) return Quad<float>::of(0);
    return load_quad<float>(from.array, from.offset(entry, head, row) + column, quad_count(column, columns));
  }
};

/// A quad of the weighted sum of the values so far, with weights relative to the highest score so far.
struct RunningSoftmax {
  Quad<float> sums = {};
  float total = 0;
  float peak = -kInfinity;

  MODELRUN_DEVICE float weight(float score) const { return std::exp(score - (peak == -kInfinity ? 0 : peak)); }

  MODELRUN_DEVICE void raise_peak(float score) {
    const float former = peak;
    peak = std::fmax(peak, score);
    const float shrink = weight(former);
    total *= shrink;
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) sums[i] *= shrink;
  }

  MODELRUN_DEVICE void add(float share, const Quad<float>& values) {
    total += share;
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) sums[i] = std::fma(share, values[i], sums[i]);
  }
};

/// A team takes kQueries queries through the keys, kKeys at a time. A lane has one query, with four of the scores and
/// a quad of the result.
struct AttendTiles {
  static constexpr int kQueries = 16;
  static constexpr int kKeys = kAttentionColumns;
  static constexpr int kMaxLanes = kQueries * kAttentionQuads;
  /// The extra quad keeps the rows that a warp reads together in different banks.
  using Row = Quad<float>[kAttentionQuads + 1];
  struct Shared {
    Row queries[kQueries];
    /// The keys, and then the values.
    Row others[kKeys];
    Row scores[kQueries];
    Row weights[kQueries];
  };

  AttentionOperands problem;
  /// If present, bools for [batch, heads, queries]. A team with none true does nothing.
  Heads wanted;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    const AttentionOperands::Part at = problem.part(team.index(), kQueries);
    if (wanted.array.data != nullptr && !is_wanted(team, at)) return;
    Shared& shared = team.shared();
    typename Team::template Private<RunningSoftmax> running;
    team.each([&](int lane) { running[lane] = {}; });

    for (int64_t first_key = 0; first_key < at.key_end; first_key += kKeys) {
      compute_scores(team, at, first_key);
      team.each([&](int lane) {
        const int row = lane / kAttentionQuads;
        const int quad = lane % kAttentionQuads;
        stage(shared, lane, problem.value, at, first_key, at.first_column, problem.value_depth);
        float peak = -kInfinity;
        for (int other = 0; other < kAttentionQuads; ++other) {
          const Quad<float> scores = shared.scores[row][other];
          peak = std::fmax(std::fmax(peak, std::fmax(scores[0], scores[1])), std::fmax(scores[2], scores[3]));
        }
        running[lane].raise_peak(peak);
        Quad<float> weights = shared.scores[row][quad];
        MODELRUN_UNROLL
        for (int i = 0; i < kQuad; ++i) weights[i] = running[lane].weight(weights[i]);
        shared.weights[row][quad] = weights;
      });
      team.each([&](int lane) {
        for (int other = 0; other < kAttentionQuads; ++other) {
          const Quad<float> weights = shared.weights[lane / kAttentionQuads][other];
          MODELRUN_UNROLL
          for (int i = 0; i < kQuad; ++i) {
            running[lane].add(weights[i], shared.others[key_of(other, i)][lane % kAttentionQuads]);
          }
        }
      });
    }

    team.each([&](int lane) {
      const int64_t query = at.first_query + lane / kAttentionQuads;
      const int64_t column = at.first_column + lane % kAttentionQuads * kQuad;
      if (query >= problem.queries || column >= problem.value_depth) return;
      const float total = running[lane].total;
      Quad<float> results = running[lane].sums;
      MODELRUN_UNROLL
      for (int i = 0; i < kQuad; ++i) results[i] = total == 0 ? problem.unattended + results[i] : results[i] / total;
      store_quad(problem.out.array, problem.out.offset(at.entry, at.head, query) + column, results,
                 quad_count(column, problem.value_depth));
    });
  }

  /// Which key of the tile has its score in item `i` of a quad. Neighbouring lanes have neighbouring keys.
  static MODELRUN_DEVICE int key_of(int quad, int i) { return i * kAttentionQuads + quad; }

  template <class Team>
  MODELRUN_DEVICE bool is_wanted(Team& team, const AttentionOperands::Part& at) const {
    const auto flag = [&](int lane) {
      const int64_t query = at.first_query + lane;
      if (lane >= kQueries || query >= problem.queries) return 0.0F;
      return load<float>(wanted.array, wanted.offset(at.entry, at.head, query));
    };
    return team.reduce(flag, Larger()) != 0;
  }

  /// One lane's share of copying a tile of keys or values.
  MODELRUN_DEVICE void stage(Shared& shared, int lane, const Heads& from, const AttentionOperands::Part& at,
                             int64_t first_key, int64_t first_column, int64_t columns) const {
    const int quad = lane % kAttentionQuads;
    for (int row = lane / kAttentionQuads; row < kKeys; row += kQueries) {
      shared.others[row][quad] = AttentionOperands::read(from, at.entry, at.key_head, first_key + row, at.key_end,
                                                         first_column + quad * kQuad, columns);
    }
  }

  template <class Team>
  MODELRUN_DEVICE void compute_scores(Team& team, const AttentionOperands::Part& at, int64_t first_key) const {
    Shared& shared = team.shared();
    for (int64_t first = 0; first < problem.depth; first += kAttentionColumns) {
      team.each([&](int lane) {
        const int row = lane / kAttentionQuads;
        const int quad = lane % kAttentionQuads;
        if (first_key == 0 || problem.depth > kAttentionColumns) {
          shared.queries[row][quad] = AttentionOperands::read(problem.query, at.entry, at.head, at.first_query + row,
                                                              problem.queries, first + quad * kQuad, problem.depth);
        }
        stage(shared, lane, problem.key, at, first_key, first, problem.depth);
      });
      team.each([&](int lane) {
        const int row = lane / kAttentionQuads;
        const int quad = lane % kAttentionQuads;
        Quad<float> sums = first == 0 ? Quad<float>::of(0) : shared.scores[row][quad];
        for (int along = 0; along < kAttentionQuads; ++along) {
          const Quad<float> query = shared.queries[row][along];
          MODELRUN_UNROLL
          for (int i = 0; i < kQuad; ++i) sums[i] = add_dot(sums[i], query, shared.others[key_of(quad, i)][along]);
        }
        if (first + kAttentionColumns >= problem.depth) {
          MODELRUN_UNROLL
          for (int i = 0; i < kQuad; ++i) {
            sums[i] = problem.score(at, at.first_query + row, first_key + key_of(quad, i), sums[i]);
          }
        }
        shared.scores[row][quad] = sums;
      });
    }
  }
};

/// For decoding, where there is one query and the time goes to reading the cache. A team takes one query, and its
/// lanes share out the keys. To occupy the device, several teams may
/// each take a split of one query's keys, and MergeAttention then combines what they found.
struct AttendOne {
  static constexpr int kKeys = 256;
  static constexpr int kGroups = 64;
  static constexpr int kMaxLanes = kGroups * kAttentionQuads;
  struct Shared {
    float scores[kKeys];
    float products[kKeys][kAttentionQuads + 1];
    float sums[kGroups][kAttentionColumns];
    float totals[kGroups];
  };

  /// What a team found, with weights relative to its own peak.
  struct Partial {
    float sums[kAttentionColumns];
    float total;
    float peak;
  };

  AttentionOperands problem;
  int64_t splits = 1;
  int64_t split_keys = 0;
  /// One for each team. Null if there is one split.
  Partial* partials = nullptr;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    AttentionOperands::Part at = problem.part(team.index() / splits, 1);
    const int64_t key_begin = team.index() % splits * split_keys;
    if (key_begin + split_keys < at.key_end) at.key_end = key_begin + split_keys;
    Shared& shared = team.shared();
    typename Team::template Private<RunningSoftmax> running;
    team.each([&](int lane) { running[lane] = {}; });

    for (int64_t first_key = key_begin; first_key < at.key_end; first_key += kKeys) {
      const float peak = compute_scores(team, at, first_key);
      team.each([&](int lane) {
        running[lane].raise_peak(peak);
        const int64_t column = at.first_column + lane % kAttentionQuads * kQuad;
        for (int key = lane / kAttentionQuads; key < kKeys; key += kGroups) {
          if (first_key + key >= at.key_end) break;
          running[lane].add(running[lane].weight(shared.scores[key]),
                            AttentionOperands::read(problem.value, at.entry, at.key_head, first_key + key, problem.keys,
                                                    column, problem.value_depth));
        }
      });
    }

    team.each([&](int lane) {
      const int group = lane / kAttentionQuads;
      const int quad = lane % kAttentionQuads;
      MODELRUN_UNROLL
      for (int i = 0; i < kQuad; ++i) shared.sums[group][quad * kQuad + i] = running[lane].sums[i];
      if (quad == 0) shared.totals[group] = running[lane].total;
    });
    team.each([&](int lane) {
      if (lane >= kAttentionColumns || at.first_column + lane >= problem.value_depth) return;
      float sum = 0;
      float total = 0;
      for (int group = 0; group < kGroups; ++group) {
        sum += shared.sums[group][lane];
        total += shared.totals[group];
      }
      if (partials == nullptr) return problem.store_result(at, lane, sum, total);
      Partial& partial = partials[team.index()];
      partial.sums[lane] = sum;
      if (lane > 0) return;
      partial.total = total;
      partial.peak = running[lane].peak;
    });
  }

  /// Returns the highest.
  template <class Team>
  MODELRUN_DEVICE float compute_scores(Team& team, const AttentionOperands::Part& at, int64_t first_key) const {
    Shared& shared = team.shared();
    team.each([&](int lane) {
      const int quad = lane % kAttentionQuads;
      for (int key = lane / kAttentionQuads; key < kKeys; key += kGroups) {
        float sum = 0;
        const int64_t depth = first_key + key < at.key_end ? problem.depth : 0;
        for (int64_t column = quad * kQuad; column < depth; column += kAttentionColumns) {
          sum = add_dot(
              sum,
              AttentionOperands::read(problem.query, at.entry, at.head, at.first_query, problem.queries, column, depth),
              AttentionOperands::read(problem.key, at.entry, at.key_head, first_key + key, problem.keys, column,
                                      depth));
        }
        shared.products[key][quad] = sum;
      }
    });
    return team.reduce(
        [&](int lane) {
          if (lane >= kKeys) return -kInfinity;
          float sum = 0;
          for (int quad = 0; quad < kAttentionQuads; ++quad) sum += shared.products[lane][quad];
          return shared.scores[lane] = problem.score(at, at.first_query, first_key + lane, sum);
        },
        Larger());
  }
};

/// Finishes an AttendOne that had several splits. A thread takes one column of one query.
struct MergeAttention {
  int64_t count = 0;
  AttendOne split;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const AttentionOperands::Part at = split.problem.part(index / kAttentionColumns, 1);
    const auto column = static_cast<int>(index % kAttentionColumns);
    if (at.first_column + column >= split.problem.value_depth) return;
    const AttendOne::Partial* partials = split.partials + index / kAttentionColumns * split.splits;
    RunningSoftmax merged;
    for (int64_t k = 0; k < split.splits; ++k) merged.peak = std::fmax(merged.peak, partials[k].peak);
    float sum = 0;
    for (int64_t k = 0; k < split.splits; ++k) {
      const float weight = merged.weight(partials[k].peak);
      sum = std::fma(weight, partials[k].sums[column], sum);
      merged.total = std::fma(weight, partials[k].total, merged.total);
    }
    split.problem.store_result(at, column, sum, merged.total);
  }
};

/// Turns each row of a mask into a finite bias for cuDNN, and flags the rows for which that is not the same thing:
/// those in which every key is hidden or nearly so, and those with a NaN or +inf.
struct MaskToBias {
  static constexpr int kMaxLanes = kMaxRowLanes;
  static constexpr float kMinOrdinaryBias = -8192;
  struct Shared {};

  Heads mask;
  /// Its rows follow one another, and so do the flags.
  Heads bias;
  Array flags;
  int64_t heads = 1;
  int64_t queries = 1;
  int64_t keys = 1;

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    const int64_t row = team.index();
    const int64_t start = mask.offset(row / queries / heads, row / queries % heads, row % queries);
    const float least = bias.array.dtype == DType::Float16 ? -65504.0F : -0x1p30F;
    const auto convert = [&](int lane) {
      float peak = -kInfinity;
      for (int64_t key = lane; key < bias.row_stride; key += team.size()) {
        const float added = key < keys ? AttentionOperands::mask_bias(mask.array, start + key) : -kInfinity;
        peak = std::isnan(added) ? kInfinity : std::fmax(peak, added);
        store(bias.array, row * bias.row_stride + key, std::fmin(std::fmax(added, least), -least));
      }
      return peak;
    };
    const float peak = team.reduce(convert, Larger());
    team.each([&](int lane) {
      if (lane == 0) store(flags, row, peak < kMinOrdinaryBias || peak > -least ? 1.0F : 0.0F);
    });
  }
};

}  // namespace modelrun::gpu
