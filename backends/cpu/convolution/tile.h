#pragma once

#include <cstdint>
#include <limits>

namespace modelrun::cpu::convolution {

inline constexpr int64_t kTileRows = 6;

/// The innermost loop of a convolution: a few pixels times one panel of weights, summed in registers. Unlike a matrix
/// product's, its rows are gathered from a run of floats for each tap, so no window is ever copied.
struct Tile {
  int64_t taps = 0;
  /// Floats in each run.
  int64_t depth = 0;
  /// [tap][kTileRows]. Each run starts `input_offset` after its entry. A tap whose first entry is null is skipped.
  const float* const* inputs = nullptr;
  int64_t input_offset = 0;
  /// Rows of whole vectors. Tap t uses `depth` of them, from weight_rows[t] on.
  const float* weights = nullptr;
  const int64_t* weight_rows = nullptr;

  // output = clamp(sum + bias + addend), where `bias` and `addend` may be null.
  int64_t columns = 0;
  const float* bias = nullptr;
  const float* addend = nullptr;
  float* output = nullptr;
  /// Where each row lies in `output` and in `addend`.
  const int64_t* row_offsets = nullptr;
  bool clamps = false;
  float low = 0;
  float high = 0;

  /// How many such tiles to compute. Each has its inputs and outputs this much further on than the one before.
  int64_t repeats = 1;
  int64_t input_advance = 0;
  int64_t output_advance = 0;

  /// Memory that will be needed soon. The tile fetches it as it goes, advancing by `prefetch_step` bytes for each
  /// row of weights, and leaves `prefetch` where it stopped.
  uintptr_t prefetch = 0;
  int64_t prefetch_step = 0;
};

/// The tiles for this processor.
struct TileKernels {
  using Function = void (*)(Tile&);
  static constexpr int64_t kMostVectors = 4;

  /// Floats in a vector.
  int64_t lanes;
  /// Vectors across the widest panel.
  int64_t vectors;
  /// By [vectors - 1][rows - 1].
  Function functions[kMostVectors][kTileRows];
  /// For so few outputs that they would leave a vector mostly empty, by [columns - 1][rows - 1]. Their vectors run
  /// along the depth, which must fill them, and their weights are [vector of the depth][column][lane].
  Function narrow_functions[kMostVectors][kTileRows];
};

const TileKernels& tile_kernels();

/// Where part `index` starts when `count` things are split into `parts` that differ by at most one.
constexpr int64_t split_point(int64_t count, int64_t parts, int64_t index) { return count * index / parts; }

}  // namespace modelrun::cpu::convolution
