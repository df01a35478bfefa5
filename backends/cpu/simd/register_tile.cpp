#include "backends/cpu/simd/register_tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/register_tile.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRowVectors = 8;
/// A tile this short takes weights faster than the hardware fetches them, so it asks for what lies some bytes ahead.
constexpr int kMaxStreamingRows = 4;
constexpr int64_t kStreamAhead = 4096;

#define FOR_EACH_SUM \
  MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v)

/// Ends a tile whose sums are in memory, `width` floats to a row.
HWY_NOINLINE void store_spilled(const Tile& tile, const float* sums, int rows, int64_t width) {
  for (int64_t column = 0; column < tile.columns; column += kLanes) {
    const int64_t count = tile.columns - column;
    const Vector bias = load_bias(tile.epilogue.in_registers, tile.first_column + column, count);
    for (int row = 0; row < rows; ++row) {
      store_sum(hn::Add(load_up_to(sums + row * width + column, count), bias), tile.epilogue.in_registers, tile.output,
                tile.output_offset + tile.row_offsets[row] + tile.first_column + column, count);
    }
  }
}

/// store_sum() for a whole tile, with each condition tested once. Only the last vector may be partly used.
template <int kRows, int kVectors>
HWY_INLINE void store_sums(const Tile& tile, Vector (&sums)[kRows][kVectors]) {
  const int64_t last = tile.columns - (kVectors - 1) * kLanes;
  const auto count = [last](int vector) { return vector + 1 < kVectors ? kLanes : last; };
  const auto [bias, residual, activation, unused] = tile.epilogue.in_registers;
  const int64_t* const rows = tile.row_offsets;
  const int64_t origin = tile.output_offset + tile.first_column;
  if (bias != nullptr)
    FOR_EACH_SUM sums[r][v] = hn::Add(sums[r][v], load_up_to(bias + tile.first_column + v * kLanes, count(v)));
  if (residual != nullptr) {
    FOR_EACH_SUM sums[r][v] = hn::Add(sums[r][v], load_up_to(residual + origin + rows[r] + v * kLanes, count(v)));
  }
  if (activation) {
    FOR_EACH_SUM sums[r][v] =
        clamp_vector(sums[r][v], hn::Set(kFloats, activation.alpha), hn::Set(kFloats, activation.beta));
  }
  float* const output = tile.output + origin;
  MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) {
    float* const target = output + rows[r];
    MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) store_up_to(sums[r][v], target + v * kLanes, count(v));
  }
}

HWY_INLINE void end_repeat(Tile& tile, size_t rows) {
  if (tile.epilogue.has_second_pass()) {
    apply_epilogue(tile.epilogue.in_memory, tile.output, tile.output_offset + tile.first_column,
                   {tile.row_offsets, rows}, tile.columns);
  }
  tile.input_offset += tile.input_advance;
  tile.output_offset += tile.output_advance;
}

template <class Element, int64_t kGroup, int kRows, int kVectors>
HWY_INLINE void add_tap(Tile& tile, int64_t tap, Vector (&sums)[kRows][kVectors]) {
  const int64_t depth = tile.depth;
  const int64_t weight_stride = tile.weight_stride;
  const int64_t prefetch_step = tile.prefetch_step;
  uintptr_t prefetch = tile.prefetch;
  // Counting up to zero from the ends of the runs saves a comparison.
  const float* ends[kRows];
  MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) ends[r] =
      tile.inputs[tap * kTileRows + r] + tile.input_offset + depth;
  const Element* weights = static_cast<const Element*>(tile.weights) + tile.weight_rows[tap] * weight_stride;
  const float* scales = tile.scales;
  for (int64_t k = -depth; k != 0; scales += kGroup > 0 ? kPanelWidth : 0) {
    for (const int64_t group_end = kGroup > 0 ? k + kGroup : 0; k != group_end; ++k, weights += weight_stride) {
      Vector row[kVectors];
      MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const int64_t panel = v / kPanelVectors;
        const int64_t lane = v % kPanelVectors * kLanes;
        row[v] = load_as_float(kFloats, weights + panel * tile.panel_stride + lane);
        if (kRows <= kMaxStreamingRows && lane * sizeof(Element) % kCacheLine == 0) {
          __builtin_prefetch(weights + panel * tile.panel_stride + lane + kStreamAhead / sizeof(Element));
        }
        if constexpr (kGroup > 0) {
          row[v] = hn::Mul(row[v], hn::LoadU(kFloats, scales + panel * (tile.panel_stride / kGroup) + lane));
        }
      }
      if constexpr (kVectors <= kPanelVectors) {
        __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        prefetch += prefetch_step;
      }
      FOR_EACH_SUM sums[r][v] = hn::MulAdd(hn::Set(kFloats, ends[r][k]), row[v], sums[r][v]);
    }
  }
  tile.prefetch = prefetch;
  // Has the tile's fields read again. GCC would keep them in vector registers, and spill the weights instead.
  asm volatile("" ::: "memory");
}

template <class Element, int64_t kGroup, int kRows, int kVectors>
void multiply_tile(Tile& tile) {
  constexpr bool kMayBeMostlyEmpty = !std::is_same_v<Element, float> || kVectors > kPanelVectors;
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
    Vector sums[kRows][kVectors];
    FOR_EACH_SUM sums[r][v] = hn::Zero(kFloats);
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      if (tile.inputs[tap * kTileRows] != nullptr) add_tap<Element, kGroup>(tile, tap, sums);
    }
    if (kMayBeMostlyEmpty && tile.columns <= (kVectors - 1) * kLanes) {
      HWY_ALIGN float spilled[kRows * kVectors * kLanes];
      FOR_EACH_SUM hn::Store(sums[r][v], kFloats, spilled + (r * kVectors + v) * kLanes);
      store_spilled(tile, spilled, kRows, kVectors * kLanes);
    } else {
      store_sums(tile, sums);
    }
    end_repeat(tile, kRows);
  }
}

/// Each column has a vector of sums.
template <int kRows, int kVectors>
void multiply_narrow_tile(Tile& tile) {
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
    Vector sums[kRows][kVectors];
    FOR_EACH_SUM sums[r][v] = hn::Zero(kFloats);
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      const float* const* inputs = tile.inputs + tap * kTileRows;
      if (*inputs == nullptr) continue;
      const float* weights = static_cast<const float*>(tile.weights) + tile.weight_rows[tap] * kVectors;
      for (int64_t k = tile.input_offset; k < tile.input_offset + tile.depth;
           k += kLanes, weights += kVectors * kLanes) {
        MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) {
          Vector input = hn::LoadU(kFloats, inputs[r] + k);
          keep_in_register(input);
          MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = hn::MulAdd(input, hn::Load(kFloats, weights + v * kLanes), sums[r][v]);
          }
        }
      }
    }
    float totals[kRows * kVectors + kLanes];
    FOR_EACH_SUM totals[r * kVectors + v] = hn::ReduceSum(kFloats, sums[r][v]);
    store_spilled(tile, totals, kRows, kVectors);
    end_repeat(tile, kRows);
  }
}

#undef FOR_EACH_SUM

float dot(const float* a, const float* b, int64_t count) {
  constexpr int kSums = 4;
  Vector sums[kSums] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
  int64_t i = 0;
  while (i + kSums * kLanes <= count) {
#pragma GCC unroll 4
    for (Vector& sum : sums) {
      sum = hn::MulAdd(hn::LoadU(kFloats, a + i), hn::LoadU(kFloats, b + i), sum);
      i += kLanes;
    }
  }
  for (; i < count; i += kLanes) {
    const auto rest = static_cast<size_t>(count - i);
    sums[0] = hn::MulAdd(hn::LoadN(kFloats, a + i, rest), hn::LoadN(kFloats, b + i, rest), sums[0]);
  }
  return hn::ReduceSum(kFloats, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

using TileIndices = std::make_integer_sequence<int, kPanelVectors * kTileRows>;

template <class Element, int64_t kGroup = 0, int... kIndex>
constexpr FormatKernels format_kernels(DType dtype, std::integer_sequence<int, kIndex...> /*tiles*/) {
  constexpr int kMinVectors = std::is_same_v<Element, float> ? 1 : kPanelVectors;
  return {.format = {dtype, kGroup},
          .tiles = {multiply_tile<Element, kGroup, kIndex % kTileRows + 1,
                                  std::max<int>(kMinVectors, kIndex / kTileRows + 1)>...},
          .row = multiply_tile<Element, kGroup, 1, kRowVectors>,
          .pack = pack_unchanged<Element>,
          .pack_as_float = pack_as_float<Element, kGroup>};
}

/// Every format of weights, once.
constexpr FormatKernels kFormats[] = {format_kernels<float>(DType::Float32, TileIndices()),
                                      format_kernels<hwy::float16_t>(DType::Float16, TileIndices()),
                                      format_kernels<hwy::bfloat16_t>(DType::BFloat16, TileIndices()),
                                      format_kernels<int8_t, kInt8Weights.group>(kInt8Weights.element, TileIndices())};

template <int... kIndex>
TileKernels list_kernels(std::integer_sequence<int, kIndex...> /*tiles*/) {
  return {.lanes = kLanes,
          .panel_width = kPanelWidth,
          .row_panels = kRowVectors / kPanelVectors,
          .formats = kFormats,
          .narrow_tiles = {multiply_narrow_tile<kIndex % kTileRows + 1, kIndex / kTileRows + 1>...},
          .dot = dot};
}

TileKernels target_tile_kernels() { return list_kernels(TileIndices()); }

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_tile_kernels);

const TileKernels& tile_kernels() {
  static const TileKernels kernels = HWY_DYNAMIC_DISPATCH(target_tile_kernels)();
  return kernels;
}

float* thread_scratch(int64_t floats) {
  thread_local Tensor buffer;
  if (!buffer.defined() || buffer.numel() < floats) buffer = empty({floats});
  return reinterpret_cast<float*>(buffer.raw_data());
}

}  // namespace modelrun::cpu
#endif
