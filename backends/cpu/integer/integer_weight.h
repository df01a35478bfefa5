#pragma once

#include "backends/cpu/integer/integer_kernels.h"
#include "backends/cpu/threading/balanced_work.h"

namespace modelrun::cpu {

/// What products of bytes take, which need VNNI.
inline constexpr WeightFormat kByteWeights{DType::Int8, 8};

/// A matrix of [depth, columns], as it is read for packing.
struct WeightSource {
  int64_t depth;
  int64_t columns;
  /// Writes some columns as floats, in rows of a panel's width. Those of a quantized format are its whole numbers.
  FunctionRef<void(int64_t first, int64_t count, float* panel)> read;
  WeightFormat format;
  /// For a quantized format: [groups, columns].
  MatrixView scales;
  int64_t max_segment_depth = kMaxSegmentDepth;
};

/// Where a product's results go: `columns` floats from row_offsets[row] + first_column on, as in Tile.
struct Destination {
  float* output;
  const int64_t* row_offsets;
  int64_t first_column;
  int64_t columns;
  FloatEpilogue epilogue;
};

/// The right operand of integer products. Any number of threads may use one. A row's results depend on that row alone.
///
/// Before either is rounded to int16, each row of weights is divided by its own size and the matching input multiplied
/// by it. So an input counts for what it adds to the results, and a large one with small weights does not drown the
/// rest.
class IntegerWeight {
 public:
  /// Whether this processor has integer products for the format.
  static bool takes(WeightFormat format);
  /// Packs on the current call's threads. Empty for floats that are not finite, or whose sums would be exact.
  static std::optional<IntegerWeight> pack(const WeightSource& source);

  bool takes_bytes() const { return encoding_ == IntegerEncoding::Int8; }
  int64_t columns() const { return columns_; }
  int64_t panel_count() const { return divide_up(columns_, tile_kernels().panel_width); }
  int64_t bytes() const { return static_cast<int64_t>(blocks_.nbytes()); }
  int64_t segment_count() const { return divide_up(depth_, segment_depth_); }
  Range segment(int64_t index) const {
    return {index * segment_depth_, std::min((index + 1) * segment_depth_, depth_)};
  }
  /// The words that one segment of a rounded row takes.
  int64_t row_words() const { return kRowHeaderWords + round_up(segment_depth_, kSegmentStep) / inputs_in_word(); }
  /// Whether rows that were rounded for `other` serve this too.
  bool rounds_like(const IntegerWeight& other) const;

  /// `floats` is where this segment starts in the first of `count` rows, which lie `stride` apart.
  void round(int64_t segment, const float* floats, int64_t stride, int64_t count, RoundedRows rounded) const;
  /// Adds one segment's share of the product, from `first_panel` on. Segments must come in order. Throws nothing.
  void multiply(int64_t segment, RoundedRows rounded, int64_t count, int64_t first_panel,
                const Destination& destination) const;
  /// Stands for multiply() on rows that are all zeros in this segment.
  void skip(int64_t segment, int64_t count, int64_t first_panel, const Destination& destination) const;

 private:
  explicit IntegerWeight(const WeightSource& source);

  int64_t inputs_in_word() const { return takes_bytes() ? 4 : 2; }
  /// The rows of a block that hold so many inputs, without that of the scales.
  int64_t rows_for(int64_t depth) const;
  void multiply_depth(int64_t segment, int64_t depth, RoundedRows rounded, int64_t count, int64_t first_panel,
                      const Destination& destination) const;
  int32_t* block(int64_t segment, int64_t panel) const;
  bool choose_factors(const WeightSource& source);
  void pack_panel(const WeightSource& source, int64_t panel, const float* floats) const;
  void multiply_infinite_row(int64_t segment, const int32_t* row, const Tile& whole,
                             const FloatEpilogue& epilogue) const;

  IntegerEncoding encoding_;
  WeightFormat format_;
  int64_t depth_;
  int64_t columns_;
  int64_t segment_depth_;
  /// For int16 rows: a float for each input, and then zeros.
  Tensor factors_;
  /// [segment][panel][words of a block].
  Tensor blocks_;
};

}  // namespace modelrun::cpu
