#pragma once

#include "backends/cpu/integer/integer_kernels.h"

namespace modelrun::cpu {

/// Attention's two products in int16, for one thread. Every query, key, value and row of weights has a scale of its
/// own, so a key that a query does not see has no effect on its result. The operands must be finite.
class IntegerAttention {
 public:
  /// Whether it is faster than floats where each key head serves so many rows, which see so many keys on average.
  static bool suits(int64_t rows, int64_t keys, int64_t depth, int64_t value_depth);

  /// `block_keys` is a multiple of the panel's width.
  IntegerAttention(int64_t max_rows, int64_t block_keys, int64_t depth, int64_t value_depth);

  /// They are contiguous.
  void set_queries(const float* queries, int64_t count) const;
  /// Both are [keys, depth].
  void set_block(const MatrixView& keys, const MatrixView& values) const;

  // These take up to kTileRows rows, and `count` of the block's keys from `first_key`, which starts a panel.
  // The rows of `scores` and `weights` lie `block_keys` apart.
  void score(int64_t first_row, int64_t rows, int64_t first_key, int64_t count, float* scores) const;
  /// Adds to contiguous rows of `sums`.
  void add_values(const float* weights, int64_t rows, int64_t first_key, int64_t count, float* sums) const;

 private:
  /// Into `staged_`, with this norm.
  void round(const MatrixView& rows, float norm) const;

  const TileKernels& kernels_ = tile_kernels();
  const RoundingKernels& rounding_ = rounding_kernels();
  const TileTable& tiles_ = integer_tiles()->of(IntegerEncoding::Int16);
  const int64_t width_ = kernels_.panel_width;
  const int64_t block_keys_;
  const int64_t depth_;
  const int64_t value_depth_;
  /// A column of the rounded values has a norm of at most this times the root of the keys, which leaves the rest of
  /// 2^31 to the weights.
  const float value_norm_;
  const float weight_norm_;

  Tensor memory_;
  RoundedRows queries_;
  /// The keys, the values or the weights, on their way to a product.
  RoundedRows staged_;
  /// [panel][word of the depth][key] and [panel][pair of keys][column].
  int32_t* keys_;
  int32_t* values_;
  float* key_scales_;
  float* value_scales_;
  float* ones_;
};

}  // namespace modelrun::cpu
