#pragma once

#include "backends/cpu/simd/register_tile.h"

/// Products of narrow integers, which x86 does two or four to a lane. They are summed in int32 and leave as floats.
///
/// An int16 operand is scaled by its Euclidean norm, and not by its largest element. By the Cauchy-Schwarz inequality
/// no sum can then overflow, so the innermost loop never rescales. The error is about that of TF32.
///
/// Everything is laid out in 32-bit words, each holding neighbours along the depth. A block of weights is rows of
/// TileKernels::panel_width words, one for each column. Its first row holds the columns' scales.
namespace modelrun::cpu {

/// The depth is cut into segments, each with scales of its own. That bounds the error, and suits the cache.
inline constexpr int64_t kMaxSegmentDepth = 768;
/// Segments start at multiples of this, so that none splits a group, a rotation or a vector of bytes.
inline constexpr int64_t kSegmentStep = 64;

/// The product of these two, with what rounding adds to each, is below 2^31.
inline constexpr float kRowNorm = 32700;
inline constexpr float kColumnNorm = 65500;

/// A rounded row starts with a cache line that holds these words.
enum RowHeader : uint8_t {
  /// A float. It is infinite if some elements are, and the row then holds only their signs.
  kRowScale,
  /// For bytes: all ones if 128 was added to each, and zero for a row that is not negative.
  kRowIsSigned,
  kRowHeaderWords = 16,
};

enum class IntegerEncoding : uint8_t {
  /// int16 rows, by rows of int16 weights.
  Int16,
  /// Bytes, by a row that undoes the offset of signed ones, and then rows of int8 weights.
  Int8,
  /// int16 rows, by groups of narrower weights. A group is a row of int16 multipliers, with which the tile widens
  /// the rows that follow.
  GroupedInt8,
  GroupedInt4,
};

struct IntegerTiles {
  /// By IntegerEncoding. Those for Int8 are null without VNNI, where bytes gain nothing.
  TileTable tables[4];

  const TileTable& of(IntegerEncoding encoding) const { return tables[static_cast<size_t>(encoding)]; }
};

/// Null on a processor whose integer products are no faster than its floats.
const IntegerTiles* integer_tiles();

/// Rows of floats, each `depth` long.
struct FloatRows {
  const float* data;
  int64_t stride;
  int64_t count;
  int64_t depth;
};

/// Floats of a window that lie together, `offset` from its origin.
struct WindowRun {
  int64_t offset;
  int64_t length;
};

/// A `panel` is floats as [depth][panel width], with zeros after the last column.
struct RoundingKernels {
  /// Copies the runs one after another. It may write a vector beyond their end.
  void (*gather)(const float* origin, std::span<const WindowRun> runs, float* row);
  /// Each multiplies an element by its entry in `factors` first, or rotates the row, or neither.
  void (*round_to_int16)(const FloatRows& rows, const float* factors, float norm, RoundedRows rounded);
  void (*round_to_bytes)(const FloatRows& rows, RoundedRows rounded);
  void (*rotate_and_round_to_bytes)(const FloatRows& rows, RoundedRows rounded);
  /// Makes rows of weights from two rounded rows of int16, with a word for each column. Each panel has one row, and
  /// they lie `panel_words` apart.
  void (*pair_rows)(const int32_t* first, const int32_t* second, int64_t columns, int32_t* panels, int64_t panel_words);

  /// For each row of the panel, sums the weights' magnitudes as shares of their columns' largest. Returns whether all
  /// are finite, with room to spare.
  bool (*measure_inputs)(const float* panel, int64_t depth, float* sizes);
  /// These write a block. The first divides each row by its factor, and the others take whole numbers, with `scales` as
  /// [group][panel width].
  void (*pack_int16)(const float* panel, int64_t depth, const float* factors, int32_t* block);
  void (*pack_int8)(const float* panel, int64_t depth, const float* scales, int32_t* block);
  void (*pack_grouped)(const float* panel, int64_t depth, const float* scales, int bits, int32_t* block);
};

/// Only where there are integer_tiles().
const RoundingKernels& rounding_kernels();

}  // namespace modelrun::cpu
