#include <dnnl.h>

#include "backends/cpu/integer/integer_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/integer_tile.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

using enum IntegerEncoding;

constexpr hn::ScalableTag<int32_t> kWords;
using Words = hn::Vec<decltype(kWords)>;

// Highway has VNNI only in targets that would each build every kernel again, and GCC copies each sum to another
// register and back around the intrinsics. Hence the assembly.
#if HWY_TARGET == HWY_AVX2
#define MODELRUN_VNNI(instruction) "%{vex%} " instruction " %2, %1, %0"
#define MODELRUN_REGISTER "x"
constexpr dnnl_cpu_isa_t kVnniInstructions = dnnl_cpu_isa_avx2_vnni;
#else
#define MODELRUN_VNNI(instruction) instruction " %2, %1, %0"
#define MODELRUN_REGISTER "v"
constexpr dnnl_cpu_isa_t kVnniInstructions = dnnl_cpu_isa_avx512_core_vnni;
#endif

template <IntegerEncoding kEncoding, bool kVnni>
HWY_INLINE void add_products(Words& sum, Words inputs, Words weights) {
  // GCC leaves an array in memory if assembly names a member of one of its elements.
  auto total = sum.raw;
  if constexpr (kEncoding == Int8) {
    asm(MODELRUN_VNNI("vpdpbusd")
        : "+" MODELRUN_REGISTER(total)
        : MODELRUN_REGISTER(inputs.raw), MODELRUN_REGISTER(weights.raw));
  } else if constexpr (kVnni) {
    asm(MODELRUN_VNNI("vpdpwssd")
        : "+" MODELRUN_REGISTER(total)
        : MODELRUN_REGISTER(inputs.raw), MODELRUN_REGISTER(weights.raw));
  } else {
    decltype(total) products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+" MODELRUN_REGISTER(total), "=&" MODELRUN_REGISTER(products)
        : MODELRUN_REGISTER(inputs.raw), MODELRUN_REGISTER(weights.raw));
  }
  sum.raw = total;
}

#undef MODELRUN_VNNI
#undef MODELRUN_REGISTER

/// Moves one pair of narrow weights to the top of a word's halves, and multiplies it by a fraction.
template <int kBits>
HWY_INLINE Words widen(const int32_t* packed, int pair, const int32_t* multipliers) {
  const hn::ScalableTag<int16_t> halves;
  const auto shifted = hn::ShiftLeftSame(hn::BitCast(halves, hn::Load(kWords, packed)), pair * kBits);
  const auto top = hn::And(shifted, hn::Set(halves, static_cast<int16_t>(-(1 << (16 - kBits)))));
  return hn::BitCast(kWords, hn::MulFixedPoint15(top, hn::BitCast(halves, hn::Load(kWords, multipliers))));
}

template <IntegerEncoding kEncoding, bool kVnni, int kRows, int kVectors>
HWY_INLINE void sum_words(Tile& tile, Words (&sums)[kRows][kVectors]) {
  constexpr int kBits = kEncoding == GroupedInt8 ? 8 : (kEncoding == GroupedInt4 ? 4 : 16);
  constexpr int kPairs = 16 / kBits;
  constexpr bool kGrouped = kPairs > 1;
  const int64_t prefetch_step = tile.prefetch_step;
  uintptr_t prefetch = tile.prefetch;
  const int32_t* ends[kRows];
  MODELRUN_UNROLLED for (int r = 0; r < kRows; ++r) ends[r] = tile.rounded.row(r) + kRowHeaderWords + tile.depth;
  const auto* weights = static_cast<const int32_t*>(tile.weights);
  MODELRUN_FOR_EACH_SUM sums[r][v] = hn::Zero(kWords);
  if constexpr (kEncoding == Int8) {
    MODELRUN_FOR_EACH_SUM sums[r][v] =
        hn::And(hn::Load(kWords, weights + v * kLanes), hn::Set(kWords, tile.rounded.row(r)[kRowIsSigned]));
    weights += kPanelWidth;
  }
  const auto stream = [](const int32_t* row) HWY_ATTR {
    if constexpr (kRows <= kMaxStreamingRows) {
      MODELRUN_UNROLLED for (int word = 0; word < kVectors * kLanes; word += kCacheLine / sizeof(int32_t)) {
        __builtin_prefetch(row + word + kStreamAhead / sizeof(int32_t));
      }
    }
  };
  for (int64_t k = -tile.depth; k != 0;) {
    const int32_t* const multipliers = weights;
    if constexpr (kGrouped) stream(std::exchange(weights, weights + kPanelWidth));
    for (const int64_t end = kGrouped ? k + kWeightGroup / 2 : 0; k != end; k += kPairs, weights += kPanelWidth) {
      stream(weights);
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      prefetch += prefetch_step;
      MODELRUN_UNROLLED for (int pair = 0; pair < kPairs; ++pair) {
        Words row[kVectors];
        MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
          row[v] = kGrouped ? widen<kBits>(weights + v * kLanes, pair, multipliers + v * kLanes)
                            : hn::Load(kWords, weights + v * kLanes);
        }
        MODELRUN_FOR_EACH_SUM add_products<kEncoding, kVnni>(sums[r][v], hn::Set(kWords, ends[r][k + pair]), row[v]);
        // There are no registers to keep the multipliers in.
        if constexpr (kGrouped && kRows > 2) asm volatile("" ::: "memory");
      }
    }
  }
  tile.prefetch = prefetch;
  // Has the tile's fields read again, rather than kept in vector registers.
  asm volatile("" ::: "memory");
}

template <IntegerEncoding kEncoding, bool kVnni, int kRows, int kVectors>
void multiply_integers(Tile& tile) {
  for (int64_t repeat = 0; repeat < tile.repeats; ++repeat) {
    Words totals[kRows][kVectors];
    sum_words<kEncoding, kVnni>(tile, totals);
    Vector sums[kRows][kVectors];
    MODELRUN_FOR_EACH_SUM {
      const Vector row_scale = hn::BitCast(kFloats, hn::Set(kWords, tile.rounded.row(r)[kRowScale]));
      const Vector column_scale = hn::Load(kFloats, tile.scales + v * kLanes);
      sums[r][v] = hn::Mul(hn::Mul(hn::ConvertTo(kFloats, totals[r][v]), column_scale), row_scale);
    }
    finish_tile<kEncoding == GroupedInt8 || kEncoding == GroupedInt4>(tile, sums);
    tile.rounded.words += kRows * tile.rounded.stride;
    tile.row_offsets += kRows;
  }
}

/// Grouped weights are rare at the edge of a panel, so their tiles always read a whole one.
template <bool kVnni, int... kIndex>
constexpr IntegerTiles list_tiles(std::integer_sequence<int, kIndex...> /*tiles*/) {
  return {{{multiply_integers<Int16, kVnni, kIndex % kTileRows + 1, kIndex / kTileRows + 1>...},
           {(kVnni ? multiply_integers<Int8, true, kIndex % kTileRows + 1, kIndex / kTileRows + 1> : nullptr)...},
           {multiply_integers<GroupedInt8, kVnni, kIndex % kTileRows + 1, kPanelVectors>...},
           {multiply_integers<GroupedInt4, kVnni, kIndex % kTileRows + 1, kPanelVectors>...}}};
}

const IntegerTiles* target_integer_tiles() {
  static constexpr IntegerTiles kWithVnni = list_tiles<true>(TileIndices());
  static constexpr IntegerTiles kWithoutVnni = list_tiles<false>(TileIndices());
  return (dnnl_get_effective_cpu_isa() & kVnniInstructions) == kVnniInstructions ? &kWithVnni : &kWithoutVnni;
}

#else

const IntegerTiles* target_integer_tiles() { return nullptr; }

#endif

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_integer_tiles);

const IntegerTiles* integer_tiles() {
  static const IntegerTiles* const tiles = HWY_DYNAMIC_DISPATCH(target_integer_tiles)();
  return tiles;
}

}  // namespace modelrun::cpu
#endif
