#pragma once

#include <algorithm>
#include <bit>

#include "backends/cpu/simd/epilogue.h"
#include "backends/matmul.h"
#include "core/base/rounding.h"

/// The innermost loop of products, attention and direct convolutions, built for each instruction set and weight format.
namespace modelrun::cpu {

/// Six rows by one panel fills the registers: 24 of 32 with AVX-512 or NEON, and 12 of 16 otherwise.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMaxPanelVectors = 4;
inline constexpr int64_t kCacheLine = 64;

/// A right operand where it lies, with any strides.
struct MatrixView {
  const void* data = nullptr;
  DType dtype = DType::Float32;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;

  /// The last two dimensions of `tensor`.
  static MatrixView of(const Tensor& tensor) {
    return {tensor.raw_data(), tensor.dtype(), tensor.size(-2), tensor.size(-1), tensor.stride(-2), tensor.stride(-1)};
  }
  MatrixView block(int64_t first_row, int64_t rows, int64_t first_column, int64_t column_count) const {
    const int64_t offset = (first_row * depth_stride + first_column * column_stride) * element_size(dtype);
    return {static_cast<const std::byte*>(data) + offset, dtype, rows, column_count, depth_stride, column_stride};
  }
};

/// Rows of integers, as integer/integer_kernels.h lays them out.
struct RoundedRows {
  int32_t* words = nullptr;
  int64_t stride = 0;

  int32_t* row(int64_t index) const { return words + index * stride; }
  RoundedRows from(int64_t first) const { return {row(first), stride}; }
};

/// A few rows times one panel of weights, summed in registers. Each row is gathered from a run of floats for each tap,
/// so a convolution never copies a window. A matrix product has one tap.
struct Tile {
  static constexpr int64_t kFirstRow = 0;

  int64_t taps = 1;
  /// Floats in each run.
  int64_t depth = 0;
  /// [tap][kTileRows]. Each run starts `input_offset` after its entry. A tap whose first entry is null is skipped.
  const float* const* inputs = nullptr;
  int64_t input_offset = 0;
  /// What an integer tile reads instead. Its depth is in words, and its scales are the columns'. Each repeat moves on
  /// through these rows and through `row_offsets`.
  RoundedRows rounded;

  /// Rows that are padded to whole vectors, `weight_stride` elements apart. Tap t uses those from weight_rows[t] on.
  const void* weights = nullptr;
  int64_t weight_stride = 0;
  const int64_t* weight_rows = &kFirstRow;
  /// Elements from one panel to the next, for a kernel that spans several.
  int64_t panel_stride = 0;
  /// For a quantized format: [group][panel width], in panels that lie panel_stride / group apart.
  const float* scales = nullptr;

  /// A row's results lie at output_offset + row_offsets[row] + first_column in `output`, and so does its residual.
  float* output = nullptr;
  int64_t output_offset = 0;
  const int64_t* row_offsets = nullptr;
  int64_t first_column = 0;
  int64_t columns = 0;
  /// SplitEpilogue::in_registers.
  FloatEpilogue epilogue;

  /// How many such tiles to compute. After each, the two offsets advance by this much.
  int64_t repeats = 1;
  int64_t input_advance = 0;
  int64_t output_advance = 0;

  /// Memory that will be needed soon. The tile fetches it as it goes, advancing by `prefetch_step` bytes for each
  /// row of weights, and leaves `prefetch` where it stopped.
  uintptr_t prefetch = 0;
  int64_t prefetch_step = 0;
};

/// A tile's tables for the rows of two matrices.
struct MatrixRows {
  MatrixRows(const float* input, int64_t input_stride, int64_t output_stride) {
    for (int64_t row = 0; row < kTileRows; ++row) {
      inputs[row] = input + row * input_stride;
      offsets[row] = row * output_stride;
    }
  }

  const float* inputs[kTileRows];
  int64_t offsets[kTileRows];
};

using TileFunction = void (*)(Tile&);
/// By vectors - 1 and rows - 1.
using TileTable = TileFunction[kMaxPanelVectors][kTileRows];

/// The kernels for one format of weights.
struct FormatKernels {
  WeightFormat format;
  int64_t panel_row_bytes;
  /// Those for formats other than float32 always read a whole panel.
  TileTable tiles;
  /// One row by TileKernels::row_panels panels, as one panel has too few sums to hide the latency of each.
  TileFunction row;
  /// Writes a block of at most one panel's columns as [depth][panel width], with zeros up to a whole vector.
  void (*pack)(const MatrixView& block, void* panel);
  /// The same as floats. `scales` are as in Tile, or null. A block of 4-bit values must be packed already.
  void (*pack_as_float)(const MatrixView& block, const float* scales, float* panel);
};

struct TileKernels {
  /// Floats in a vector.
  int64_t lanes;
  /// 64 with AVX-512, and 16 with AVX2.
  int64_t panel_width;
  int64_t row_panels;
  /// Float32 comes first.
  std::span<const FormatKernels> formats;
  /// For so few outputs that they would leave a vector mostly empty, by columns - 1. Their vectors run along the
  /// depth, which must fill them, and their float32 weights are [vector of the depth][column][lane].
  TileTable narrow_tiles;
  float (*dot)(const float* a, const float* b, int64_t count);

  const FormatKernels& float32() const { return formats.front(); }
  const FormatKernels& of(WeightFormat format) const {
    return *std::ranges::find(formats, format, &FormatKernels::format);
  }
  /// How many vectors hold `columns` floats.
  int64_t vectors(int64_t columns) const { return (columns + lanes - 1) >> std::countr_zero(uint64_t(lanes)); }
};

/// For the best instruction set that this CPU has.
const TileKernels& tile_kernels();

/// This thread's own buffer for packed blocks, so that it stays in this core's cache. The next call reuses it.
float* thread_scratch(int64_t floats);

}  // namespace modelrun::cpu
