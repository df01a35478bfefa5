// Turns blocks of weights into the panels that tiles read. Highway includes this once for each instruction set.
#if defined(MODELRUN_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_PACKING_INL_H
#undef MODELRUN_PACKING_INL_H
#else
#define MODELRUN_PACKING_INL_H
#endif

#include "backends/cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

/// Two 4-bit values: the low one from the first half of a panel's row, and the high one from the second.
enum class Nibbles : int8_t {};

template <class Element>
constexpr int64_t kValuesIn = std::is_same_v<Element, Nibbles> ? 2 : 1;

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

/// The vector that starts at `column` in a row of a panel.
template <class Element>
HWY_INLINE Vector load_from_panel(const Element* row, int64_t column) {
  if constexpr (std::is_same_v<Element, Nibbles>) {
    const auto* bytes = reinterpret_cast<const int8_t*>(row) + column % (kPanelWidth / 2);
    const auto both = hn::PromoteTo(hn::RebindToSigned<Floats>(), hn::LoadU(hn::Rebind<int8_t, Floats>(), bytes));
    return hn::ConvertTo(
        kFloats, column < kPanelWidth / 2 ? hn::ShiftRight<28>(hn::ShiftLeft<28>(both)) : hn::ShiftRight<4>(both));
  } else {
    return load_as_float(kFloats, row + column);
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

template <class Element>
void pack_unchanged(const MatrixView& block, void* panel) {
  if constexpr (std::is_same_v<Element, Nibbles>) {
    constexpr int64_t kHalf = kPanelWidth / 2;
    auto* target = static_cast<uint8_t*>(panel);
    int8_t whole[kWeightGroup * kPanelWidth] = {};
    for (int64_t first = 0; first < block.depth; first += kWeightGroup) {
      pack_block<int8_t>(block.block(first, kWeightGroup, 0, block.columns), whole);
      for (const int8_t* row = whole; row != std::end(whole); row += kPanelWidth, target += kHalf) {
#pragma omp simd
        for (int64_t i = 0; i < kHalf; ++i) target[i] = static_cast<uint8_t>((row[i] & 15) + row[kHalf + i] * 16);
      }
    }
  } else {
    pack_block<Element>(block, static_cast<Element*>(panel));
  }
}

template <class Element, int64_t kGroup>
void pack_as_float(const MatrixView& block, [[maybe_unused]] const float* scales, float* panel) {
  if constexpr (std::is_same_v<Element, Nibbles>) {
    for (int64_t k = 0; k < block.depth; ++k) {
      const Nibbles* row = static_cast<const Nibbles*>(block.data) + k * (kPanelWidth / 2);
      MODELRUN_UNROLLED for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
        hn::StoreU(load_from_panel(row, column), kFloats, panel + k * kPanelWidth + column);
      }
    }
  } else {
    pack_block<Element>(block, panel);
  }
  if constexpr (kGroup > 0) {
    for (int64_t k = 0; k < block.depth && scales != nullptr; ++k, panel += kPanelWidth) {
      const float* factors = scales + k / kGroup * kPanelWidth;
      for (int64_t i = 0; i < block.columns; i += kLanes) {
        hn::StoreU(hn::Mul(hn::LoadU(kFloats, panel + i), hn::LoadU(kFloats, factors + i)), kFloats, panel + i);
      }
    }
  }
}

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
