#include "backends/cpu/convolution/tile.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/tile.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/convolution/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {
namespace {

/// Six rows of sums, a row of weights and one input must fit in the registers: 32 with AVX-512, and otherwise 16.
constexpr int kWidestPanel = kLanes >= 16 ? 4 : 2;

template <int kRows, int kVectors>
HWY_INLINE void multiply_once(Tile& tile, int64_t repeat) {
  const auto columns_from = [&tile](int vector) {
    return vector + 1 < kVectors ? kLanes : tile.columns - (kVectors - 1) * kLanes;
  };
  Vector sums[kRows][kVectors];
  MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Vector bias = tile.bias != nullptr ? load_up_to(tile.bias + v * kLanes, columns_from(v)) : hn::Zero(kFloats);
    MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) sums[row][v] = bias;
  }

  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    if (tile.inputs[tap * kTileRows] == nullptr) continue;
    uintptr_t prefetch = tile.prefetch;
    const int64_t prefetch_step = tile.prefetch_step;
    const int64_t depth = tile.depth;
    // Counting up to zero from the ends of the runs saves a comparison.
    const float* ends[kRows];
    MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) {
      ends[row] = tile.inputs[tap * kTileRows + row] + tile.input_offset + repeat * tile.input_advance + depth;
    }
    const float* weights = tile.weights + tile.weight_rows[tap] * kVectors * kLanes;
    for (int64_t k = -depth; k != 0; ++k, weights += kVectors * kLanes, prefetch += prefetch_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      Vector weight[kVectors];
      MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) weight[v] = hn::Load(kFloats, weights + v * kLanes);
      MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) {
        const Vector input = hn::Set(kFloats, ends[row][k]);
        MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(input, weight[v], sums[row][v]);
      }
    }
    tile.prefetch = prefetch;
    // Has the tile's fields read again. GCC would keep them in vector registers, and spill the weights instead.
    asm volatile("" ::: "memory");
  }

  if (tile.addend != nullptr) {
    MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) {
      const float* addend = tile.addend + repeat * tile.output_advance + tile.row_offsets[row];
      MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = hn::Add(sums[row][v], load_up_to(addend + v * kLanes, columns_from(v)));
      }
    }
  }
  if (tile.clamps) {
    const Vector low = hn::Set(kFloats, tile.low);
    const Vector high = hn::Set(kFloats, tile.high);
    MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) {
      MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) sums[row][v] = clamp_vector(sums[row][v], low, high);
    }
  }
  float* const output = tile.output + repeat * tile.output_advance;
  const int64_t* const row_offsets = tile.row_offsets;
  MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) {
    float* target = output + row_offsets[row];
    MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v)
        store_up_to(sums[row][v], target + v * kLanes, columns_from(v));
  }
}

template <int kRows, int kVectors>
void multiply_tile(Tile& tile) {
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) multiply_once<kRows, kVectors>(tile, repeat);
}

HWY_NOINLINE void finish_narrow_tile(const Tile& tile, int64_t repeat, int rows, const float* totals) {
  for (int row = 0; row < rows; ++row) {
    const int64_t offset = repeat * tile.output_advance + tile.row_offsets[row];
    for (int64_t column = 0; column < tile.columns; ++column) {
      float total = *totals++;
      if (tile.bias != nullptr) total += tile.bias[column];
      if (tile.addend != nullptr) total += tile.addend[offset + column];
      tile.output[offset + column] = tile.clamps ? std::clamp(total, tile.low, tile.high) : total;
    }
  }
}

template <int kRows, int kColumns>
void multiply_narrow_tile(Tile& tile) {
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
    Vector sums[kRows][kColumns];
    MODELRUN_UNROLLED for (auto& row : sums) { MODELRUN_UNROLLED for (Vector& sum : row) sum = hn::Zero(kFloats); }
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const float* const* inputs = tile.inputs + tap * kTileRows;
      if (*inputs == nullptr) continue;
      const float* weights = tile.weights + tile.weight_rows[tap] * kColumns;
      const int64_t start = tile.input_offset + repeat * tile.input_advance;
      for (int64_t k = start; k < start + tile.depth; k += kLanes, weights += kColumns * kLanes) {
        MODELRUN_UNROLLED for (int row = 0; row < kRows; ++row) {
          Vector input = hn::LoadU(kFloats, inputs[row] + k);
          keep_in_register(input);
          MODELRUN_UNROLLED for (int column = 0; column < kColumns; ++column) {
            sums[row][column] = hn::MulAdd(input, hn::Load(kFloats, weights + column * kLanes), sums[row][column]);
          }
        }
      }
    }
    float totals[kRows * kColumns];
    MODELRUN_UNROLLED for (int index = 0; index < kRows * kColumns; ++index) {
      totals[index] = hn::ReduceSum(kFloats, sums[index / kColumns][index % kColumns]);
    }
    finish_narrow_tile(tile, repeat, kRows, totals);
  }
}

template <int... kIndex>
TileKernels list_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
  TileKernels kernels{.lanes = kLanes, .vectors = kWidestPanel};
  ((kernels.functions[kIndex / kTileRows][kIndex % kTileRows] =
        &multiply_tile<kIndex % kTileRows + 1, kIndex / kTileRows + 1>),
   ...);
  ((kernels.narrow_functions[kIndex / kTileRows][kIndex % kTileRows] =
        &multiply_narrow_tile<kIndex % kTileRows + 1, kIndex / kTileRows + 1>),
   ...);
  return kernels;
}

}  // namespace

TileKernels all_tiles() { return list_tiles(std::make_integer_sequence<int, kWidestPanel * kTileRows>()); }

}  // namespace modelrun::cpu::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu::convolution {

HWY_EXPORT(all_tiles);

const TileKernels& tile_kernels() {
  static const TileKernels kernels = HWY_DYNAMIC_DISPATCH(all_tiles)();
  return kernels;
}

}  // namespace modelrun::cpu::convolution
#endif
