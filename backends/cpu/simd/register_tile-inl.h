// What tiles of floats and of integers share. Highway includes this once for each instruction set.
#if defined(MODELRUN_REGISTER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_REGISTER_TILE_INL_H
#undef MODELRUN_REGISTER_TILE_INL_H
#else
#define MODELRUN_REGISTER_TILE_INL_H
#endif

#include "backends/cpu/simd/register_tile.h"
#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

constexpr int kPanelVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : kMaxPanelVectors;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
/// One for each entry of a TileTable.
using TileIndices = std::make_integer_sequence<int, kPanelVectors * kTileRows>;
// A table is filled from that one flat list.
#pragma GCC diagnostic ignored "-Wmissing-braces"

/// A tile this short takes weights faster than the hardware fetches them, so it asks for what lies some bytes ahead.
constexpr int kMaxStreamingRows = 4;
constexpr int64_t kStreamAhead = 4096;

#define MODELRUN_FOR_EACH_SUM \
  MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v)

/// Ends a tile whose sums are in memory, `width` floats to a row.
HWY_NOINLINE inline void store_spilled(const Tile& tile, const float* sums, int rows, int64_t width) {
  for (int64_t column = 0; column < tile.columns; column += kLanes) {
    const int64_t count = tile.columns - column;
    const Vector bias = load_bias(tile.epilogue, tile.first_column + column, count);
    for (int row = 0; row < rows; ++row) {
      store_sum(hn::Add(load_up_to(sums + row * width + column, count), bias), tile.epilogue, tile.output,
                tile.output_offset + tile.row_offsets[row] + tile.first_column + column, count);
    }
  }
}

/// store_sum() for a whole tile, with each condition tested once. Only the last vector may be partly used.
template <int kRows, int kVectors>
HWY_INLINE void store_sums(const Tile& tile, Vector (&sums)[kRows][kVectors]) {
  const int64_t last = tile.columns - (kVectors - 1) * kLanes;
  const auto count = [last](int vector) { return vector + 1 < kVectors ? kLanes : last; };
  const auto [bias, residual, activation, unused] = tile.epilogue;
  const int64_t* const rows = tile.row_offsets;
  const int64_t origin = tile.output_offset + tile.first_column;
  if (bias != nullptr)
    MODELRUN_FOR_EACH_SUM sums[r][v] = hn::Add(sums[r][v], load_up_to(bias + tile.first_column + v * kLanes, count(v)));
  if (residual != nullptr) {
    MODELRUN_FOR_EACH_SUM sums[r][v] =
        hn::Add(sums[r][v], load_up_to(residual + origin + rows[r] + v * kLanes, count(v)));
  }
  if (activation) {
    MODELRUN_FOR_EACH_SUM sums[r][v] =
        clamp_vector(sums[r][v], hn::Set(kFloats, activation.alpha), hn::Set(kFloats, activation.beta));
  }
  float* const output = tile.output + origin;
  MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) {
    float* const target = output + rows[r];
    MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) store_up_to(sums[r][v], target + v * kLanes, count(v));
  }
}

HWY_INLINE void end_repeat(Tile& tile) {
  tile.input_offset += tile.input_advance;
  tile.output_offset += tile.output_advance;
}

/// Stores the sums, of which whole vectors may lie beyond the tile's columns if it `kMayBeMostlyEmpty`.
template <bool kMayBeMostlyEmpty, int kRows, int kVectors>
HWY_INLINE void finish_tile(Tile& tile, Vector (&sums)[kRows][kVectors]) {
  if (kMayBeMostlyEmpty && tile.columns <= (kVectors - 1) * kLanes) {
    HWY_ALIGN float spilled[kRows * kVectors * kLanes];
    MODELRUN_FOR_EACH_SUM hn::Store(sums[r][v], kFloats, spilled + (r * kVectors + v) * kLanes);
    store_spilled(tile, spilled, kRows, kVectors * kLanes);
  } else {
    store_sums(tile, sums);
  }
  end_repeat(tile);
}

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
