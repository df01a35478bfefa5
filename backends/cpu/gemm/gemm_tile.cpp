#include "backends/cpu/gemm/gemm_tile.h"

#include <algorithm>

#include "backends/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/gemm_tile.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr int kPanelVectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : kMostPanelVectors;
constexpr int kPanelWidth = kPanelVectors * kLanes;
constexpr int kRowVectors = 8;
/// A tile this short takes B faster than the hardware fetches it, so it asks for what lies this many bytes ahead.
constexpr int kMostStreamingRows = 4;
constexpr int64_t kStreamAhead = 4096;

template <class D, class T>
HWY_INLINE hn::Vec<D> load_as_float(D d, const T* source) {
  const auto stored = hn::LoadU(hn::Rebind<T, D>(), source);
  if constexpr (std::is_same_v<T, float>) {
    return stored;
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), stored));
  } else {
    return hn::PromoteTo(d, stored);
  }
}

/// The values came from a T, so nothing is rounded.
template <class T>
HWY_INLINE void store_as(Vector values, T* target) {
  const hn::Rebind<T, Floats> stored;
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(values, stored, target);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    hn::StoreU(hn::DemoteTo(stored, hn::NearestInt(values)), stored, target);
  } else {
    hn::StoreU(hn::DemoteTo(stored, values), stored, target);
  }
}

/// Passes NaN through, which Min and Max do not promise.
HWY_INLINE Vector clamp(Vector x, Vector lower, Vector upper) {
  x = hn::IfThenElse(hn::Lt(x, lower), lower, x);
  return hn::IfThenElse(hn::Gt(x, upper), upper, x);
}

/// Ends a tile whose columns do not fill its vectors. `sums` has `width` floats to a row.
HWY_NOINLINE void finish_ragged(const Tile& tile, const float* sums, int rows, int width) {
  for (int64_t column = 0; column < tile.columns; column += kLanes) {
    const auto count = static_cast<size_t>(tile.columns - column);
    for (int row = 0; row < rows; ++row) {
      Vector x = hn::LoadU(kFloats, sums + row * width + column);

      if (tile.bias) x = hn::Add(x, hn::LoadN(kFloats, tile.bias + column, count));
      if (tile.addend) x = hn::Add(x, hn::LoadN(kFloats, tile.addend + row * tile.addend_stride + column, count));
      if (tile.bounds) x = clamp(x, hn::Set(kFloats, tile.bounds[0]), hn::Set(kFloats, tile.bounds[1]));
      hn::StoreN(x, kFloats, tile.c + row * tile.c_stride + column, count);
    }
  }
}

// The sums stay in registers only if every loop over them is unrolled.
#define FOR_EACH_SUM \
  _Pragma("GCC unroll 8") for (int r = 0; r < Rows; ++r) _Pragma("GCC unroll 16") for (int v = 0; v < Vectors; ++v)

template <class Weight, int Rows, int Vectors>
void multiply_tile(const Tile& tile) {
  Vector sums[Rows][Vectors];
  FOR_EACH_SUM sums[r][v] = hn::Zero(kFloats);

  const float* a = tile.a;
  const auto* b = static_cast<const Weight*>(tile.b);
  const std::byte* prefetch = tile.prefetch;
  constexpr bool kScaled = std::is_same_v<Weight, int8_t>;
  constexpr int64_t kElementsAhead = kStreamAhead / sizeof(Weight);
  const float* scales = tile.scales;
  for (const float* const end = a + tile.depth; a != end; scales += kScaled ? kPanelWidth : 0) {
    for (const float* const group_end = kScaled ? a + kInt8Group : end; a != group_end; ++a, b += tile.b_stride) {
      Vector weights[Vectors];
#pragma GCC unroll 16
      for (int v = 0; v < Vectors; ++v) {
        const int64_t panel = v / kPanelVectors;
        const int64_t lane = v % kPanelVectors * kLanes;
        weights[v] = load_as_float(kFloats, b + panel * tile.panel_stride + lane);
        if (Rows <= kMostStreamingRows && lane * sizeof(Weight) % 64 == 0) {
          __builtin_prefetch(b + panel * tile.panel_stride + lane + kElementsAhead);
        }
        if constexpr (kScaled) {
          weights[v] =
              hn::Mul(weights[v], hn::LoadU(kFloats, scales + panel * (tile.panel_stride / kInt8Group) + lane));
        }
      }
      if constexpr (Vectors <= kPanelVectors) {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += tile.prefetch_step;
      }
      FOR_EACH_SUM sums[r][v] = hn::MulAdd(hn::Set(kFloats, a[r * tile.a_stride]), weights[v], sums[r][v]);
    }
  }

  if (tile.columns != Vectors * kLanes) {
    HWY_ALIGN float spilled[Rows * Vectors * kLanes];
    FOR_EACH_SUM hn::Store(sums[r][v], kFloats, spilled + (r * Vectors + v) * kLanes);
    finish_ragged(tile, spilled, Rows, Vectors * kLanes);
    return;
  }

  if (const float* bias = tile.bias) {
    FOR_EACH_SUM sums[r][v] = hn::Add(sums[r][v], hn::LoadU(kFloats, bias + v * kLanes));
  }
  if (const float* addend = tile.addend) {
    FOR_EACH_SUM sums[r][v] = hn::Add(sums[r][v], hn::LoadU(kFloats, addend + r * tile.addend_stride + v * kLanes));
  }
  if (const float* bounds = tile.bounds) {
    FOR_EACH_SUM sums[r][v] = clamp(sums[r][v], hn::Set(kFloats, bounds[0]), hn::Set(kFloats, bounds[1]));
  }
  float* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
  FOR_EACH_SUM hn::StoreU(sums[r][v], kFloats, c + r * c_stride + v * kLanes);
}

#undef FOR_EACH_SUM

/// Four neighbouring elements of every fourth line, one line to each 128 bits.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_quads(D d, const T* source, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return load_as_float(d, source);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, source + hn::MaxLanes(half) * stride, stride),
                       load_quads(half, source, stride));
  }
}

/// Turns four elements of each of kLanes lines into four rows of a panel.
template <class Source, class Target>
HWY_INLINE void transpose_quads(const Source* source, int64_t stride, Target* target) {
  const Vector line0 = load_quads(kFloats, source, stride);
  const Vector line1 = load_quads(kFloats, source + stride, stride);
  const Vector line2 = load_quads(kFloats, source + 2 * stride, stride);
  const Vector line3 = load_quads(kFloats, source + 3 * stride, stride);
  const Vector low02 = hn::InterleaveLower(kFloats, line0, line2);
  const Vector low13 = hn::InterleaveLower(kFloats, line1, line3);
  const Vector high02 = hn::InterleaveUpper(kFloats, line0, line2);
  const Vector high13 = hn::InterleaveUpper(kFloats, line1, line3);
  store_as(hn::InterleaveLower(kFloats, low02, low13), target);
  store_as(hn::InterleaveUpper(kFloats, low02, low13), target + kPanelWidth);
  store_as(hn::InterleaveLower(kFloats, high02, high13), target + 2 * kPanelWidth);
  store_as(hn::InterleaveUpper(kFloats, high02, high13), target + 3 * kPanelWidth);
}

template <class Source, class Target>
void pack_block(const MatrixView& block, Target* panel) {
  const auto [data, dtype, depth, columns, depth_stride, column_stride] = block;
  const auto* source = static_cast<const Source*>(data);
  const int64_t whole_columns = column_stride == 1 ? columns / kLanes * kLanes : 0;
  for (int64_t k = 0; k < depth && whole_columns > 0; ++k) {
    for (int64_t column = 0; column < whole_columns; column += kLanes) {
      store_as(load_as_float(kFloats, source + k * depth_stride + column), panel + k * kPanelWidth + column);
    }
  }
  for (int64_t column = whole_columns; column < columns; column += kLanes) {
    const Source* lines = source + column * column_stride;
    const int64_t count = std::min<int64_t>(kLanes, columns - column);
    int64_t k = 0;
    if (depth_stride == 1 && count == kLanes) {
      for (; k + 4 <= depth; k += 4) {
        // So many short streams defeat the hardware's prefetcher. Fetch the next kLanes lines, a part in each step.
        for (int64_t line = k % 16 * kLanes / 16, last = line + kLanes / 4; line < last; ++line) {
          __builtin_prefetch(lines + (kLanes + line) * column_stride + k, 0, 2);
        }
        transpose_quads(lines + k, column_stride, panel + k * kPanelWidth + column);
      }
    }
    HWY_ALIGN Source gathered[kLanes] = {};
    for (; k < depth; ++k) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < count; ++lane) gathered[lane] = lines[lane * column_stride + k * depth_stride];
      store_as(load_as_float(kFloats, gathered), panel + k * kPanelWidth + column);
    }
  }
}

template <class Weight>
void pack_unchanged(const MatrixView& block, void* panel) {
  pack_block<Weight>(block, static_cast<Weight*>(panel));
}

void apply_scales(float* panel, const float* scales, int64_t depth, int64_t columns) {
  for (int64_t k = 0; k < depth; ++k, panel += kPanelWidth) {
    const float* factors = scales + k / kInt8Group * kPanelWidth;
    for (int64_t i = 0; i < columns; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(kFloats, panel + i), hn::LoadU(kFloats, factors + i)), kFloats, panel + i);
    }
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

void accumulate(float* target, const float* source, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto rest = static_cast<size_t>(count - i);
    hn::StoreN(hn::Add(hn::LoadN(kFloats, target + i, rest), hn::LoadN(kFloats, source + i, rest)), kFloats, target + i,
               rest);
  }
}

template <class Weight, int... Index>
constexpr WeightKernels weight_kernels(std::integer_sequence<int, Index...> /*tiles*/) {
  constexpr int kFewest = std::is_same_v<Weight, float> ? 1 : kPanelVectors;
  WeightKernels kernels{.row = multiply_tile<Weight, 1, kRowVectors>,
                        .pack_as_float = pack_block<Weight, float>,
                        .pack = pack_unchanged<Weight>};
  ((kernels.tiles[Index / kPanelVectors][Index % kPanelVectors] =
        multiply_tile<Weight, Index / kPanelVectors + 1, std::max(kFewest, Index % kPanelVectors + 1)>),
   ...);
  return kernels;
}

const GemmKernels* target_gemm_kernels() {
  constexpr std::make_integer_sequence<int, kTileRows * kPanelVectors> kTiles;
  static constexpr GemmKernels kKernels{.lanes = kLanes,
                                        .panel_width = kPanelWidth,
                                        .row_panels = kRowVectors / kPanelVectors,
                                        .float32 = weight_kernels<float>(kTiles),
                                        .float16 = weight_kernels<hwy::float16_t>(kTiles),
                                        .bfloat16 = weight_kernels<hwy::bfloat16_t>(kTiles),
                                        .int8 = weight_kernels<int8_t>(kTiles),
                                        .apply_scales = apply_scales,
                                        .dot = dot,
                                        .accumulate = accumulate};
  return &kKernels;
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_gemm_kernels);

const GemmKernels& gemm_kernels() {
  static const GemmKernels& kernels = *HWY_DYNAMIC_DISPATCH(target_gemm_kernels)();
  return kernels;
}

}  // namespace modelrun::cpu
#endif
