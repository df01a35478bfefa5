#pragma once

#include <limits>

#include "backends/cpu/simd/register_tile.h"

/// The vector loops of attention, which each handle one query's row.
namespace modelrun::cpu {

/// A softmax that is taken over one block of keys after another.
struct RunningSoftmax {
  float largest = -std::numeric_limits<float>::infinity();
  /// Of exp(score - largest).
  float sum = 0;
};

/// One query's scores for one block of keys.
struct ScoreRow {
  /// Has room for `count` rounded up to a whole vector.
  float* scores;
  int64_t count;
  /// The query sees none of the keys from here on, and the mask is not read there.
  int64_t visible;
  /// At most one is set.
  const bool* bool_mask;
  const float* added_mask;
};

struct AttentionRowKernels {
  /// Replaces the scores by exp(score * scale + mask - largest), and returns the factor by which whatever was
  /// summed for earlier blocks must shrink, now that `largest` may have grown.
  float (*exponentiate)(const ScoreRow& row, float scale, RunningSoftmax& softmax);
  /// target = source * factor. They may be the same.
  void (*scale)(const float* source, float factor, float* target, int64_t count);
  /// Whether every element is finite, and so small that a product of two such rows is too. Rows have stride 1.
  bool (*is_moderate)(const MatrixView& rows);
};

/// For the best instruction set that this CPU has.
const AttentionRowKernels& attention_row_kernels();

}  // namespace modelrun::cpu
