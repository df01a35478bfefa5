#pragma once

#include <modelrun/tensor.h>

#include <array>

namespace modelrun::cpu {

/// How to sum products whose dimensions are mostly too short for a vector. One dimension lies across the SIMD lanes,
/// and the short ones become lists of offsets. An operand that is not contiguous along the lanes is transposed a tile
/// at a time into a buffer of [elements][width].
struct ContractionPlan {
  /// In elements: of the two factors, and then of the result.
  using Offsets = std::array<int64_t, 3>;
  static constexpr size_t kOut = 2;

  struct Dimension {
    int64_t size = 1;
    Offsets strides{};

    bool is_summed() const { return strides[kOut] == 0; }
  };

  /// A dimension that is cut into tiles.
  struct Loop {
    enum class Role : uint8_t { Plain, Lanes, Columns };

    Dimension dimension;
    int64_t step = 1;
    Role role = Role::Plain;
  };

  /// Elements that are neighbours both in memory and in the buffer. No longer than a vector.
  struct Run {
    int64_t offset;
    int64_t element;
    int64_t length;
  };

  /// Empty if the sums of one tile would be too long.
  static std::optional<ContractionPlan> make(const Tensor& a, const Tensor& b, const Tensor& out, int64_t lane_count);

  /// Whether the factors have changed places.
  bool is_swapped = false;
  Dimension lanes;
  /// How much of `lanes` is in a tile.
  int64_t width = 0;
  /// Whether the second factor is one number for all the lanes.
  bool broadcasts = false;
  /// Innermost first. Summed lanes are not among them.
  CachedVector<Loop> loops;
  /// For each operand, the size of its buffer, which is 0 if it is used where it lies.
  Offsets buffered{};
  std::array<CachedVector<Run>, 3> runs;

  // A tile has a result for each row and column, which is a sum over the terms. These count in the buffers, if any.
  CachedVector<Offsets> rows;
  Dimension columns;
  CachedVector<Offsets> terms;
};

}  // namespace modelrun::cpu
