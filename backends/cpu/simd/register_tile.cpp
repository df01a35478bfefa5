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

template <class Element, int64_t kGroup, int kRows, int kVectors>
HWY_INLINE void add_tap(Tile& tile, int64_t tap, Vector (&sums)[kRows][kVectors]) {
  const int64_t depth = tile.depth;
  const int64_t weight_stride = tile.weight_stride / kValuesIn<Element>;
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
        const Element* const own = weights + panel * (tile.panel_stride / kValuesIn<Element>);
        row[v] = load_from_panel(own, lane);
        if (kRows <= kMaxStreamingRows && lane * sizeof(Element) % kCacheLine == 0) {
          __builtin_prefetch(reinterpret_cast<const std::byte*>(own + lane) + kStreamAhead);
        }
        if constexpr (kGroup > 0) {
          row[v] = hn::Mul(row[v], hn::LoadU(kFloats, scales + panel * (tile.panel_stride / kGroup) + lane));
        }
      }
      if constexpr (kVectors <= kPanelVectors) {
        __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        prefetch += prefetch_step;
      }
      MODELRUN_FOR_EACH_SUM sums[r][v] = hn::MulAdd(hn::Set(kFloats, ends[r][k]), row[v], sums[r][v]);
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
    MODELRUN_FOR_EACH_SUM sums[r][v] = hn::Zero(kFloats);
    for (int64_t tap = 0; tap < tile.taps; ++tap) {
      if (tile.inputs[tap * kTileRows] != nullptr) add_tap<Element, kGroup>(tile, tap, sums);
    }
    finish_tile<kMayBeMostlyEmpty>(tile, sums);
  }
}

/// Each column has a vector of sums.
template <int kRows, int kVectors>
void multiply_narrow_tile(Tile& tile) {
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
    Vector sums[kRows][kVectors];
    MODELRUN_FOR_EACH_SUM sums[r][v] = hn::Zero(kFloats);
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
    MODELRUN_FOR_EACH_SUM totals[r * kVectors + v] = hn::ReduceSum(kFloats, sums[r][v]);
    store_spilled(tile, totals, kRows, kVectors);
    end_repeat(tile);
  }
}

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

template <class Element, int64_t kGroup = 0, int... kIndex>
constexpr FormatKernels format_kernels(WeightFormat format, std::integer_sequence<int, kIndex...> /*tiles*/) {
  constexpr int kMinVectors = std::is_same_v<Element, float> ? 1 : kPanelVectors;
  return {.format = format,
          .panel_row_bytes = kPanelWidth * int64_t{sizeof(Element)} / kValuesIn<Element>,
          .tiles = {multiply_tile<Element, kGroup, kIndex % kTileRows + 1,
                                  std::max<int>(kMinVectors, kIndex / kTileRows + 1)>...},
          .row = multiply_tile<Element, kGroup, 1, kRowVectors>,
          .pack = pack_unchanged<Element>,
          .pack_as_float = pack_as_float<Element, kGroup>};
}

/// Every format of weights that is multiplied as floats, once.
constexpr FormatKernels kFormats[] = {format_kernels<float>({DType::Float32}, TileIndices()),
                                      format_kernels<hwy::float16_t>({DType::Float16}, TileIndices()),
                                      format_kernels<hwy::bfloat16_t>({DType::BFloat16}, TileIndices()),
                                      format_kernels<int8_t, kWeightGroup>(kInt8Weights, TileIndices()),
                                      format_kernels<Nibbles, kWeightGroup>(kInt4Weights, TileIndices())};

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
