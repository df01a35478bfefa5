#include "backends/cpu/integer/integer_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/rounding.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

constexpr hn::ScalableTag<int32_t> kWords;
constexpr hn::ScalableTag<uint16_t> kHalves;
constexpr hn::ScalableTag<uint8_t> kBytes;
using Words = hn::Vec<decltype(kWords)>;

/// Adding this to a small float rounds it, and leaves the integer in the low bits.
constexpr float kRounder = 0x1.8p23F;
/// Between these, a float's reciprocal has room for a factor of 2^16.
constexpr float kTiny = 1e-30F;
constexpr float kHuge = 1e30F;
constexpr float kMaxInt16 = 32767;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

/// Zeros from `depth` on.
HWY_INLINE Vector load_at(const float* row, int64_t k, int64_t depth) {
  return load_up_to(row + k, std::max<int64_t>(depth - k, 0));
}

HWY_INLINE auto low_halves(Vector first, Vector second) {
  return hn::ConcatEven(kHalves, hn::BitCast(kHalves, second), hn::BitCast(kHalves, first));
}

/// Lane i of the result combines the lanes of vectors[i], which is far cheaper than reducing each vector alone.
template <class V, class Combine>
HWY_INLINE V reduce_each(V (&vectors)[kLanes], const Combine& combine) {
  const hn::DFromV<V> d;
  MODELRUN_UNROLLED for (int level = 1; level <= std::countr_zero(uint64_t{kLanes}); ++level) {
    MODELRUN_UNROLLED for (int i = 0; i < kLanes >> level; ++i) {
      const V first = vectors[2 * i];
      const V second = vectors[2 * i + 1];
      vectors[i] = combine(hn::ConcatEven(d, second, first), hn::ConcatOdd(d, second, first));
    }
  }
  return vectors[0];
}

void gather(const float* origin, std::span<const WindowRun> runs, float* row) {
  for (const auto [offset, length] : runs) {
    const float* const source = origin + offset;
    int64_t k = 0;
    for (; k + kLanes <= length; k += kLanes) {
      Vector floats = hn::LoadU(kFloats, source + k);
      // Or else the loop becomes a call of memcpy(), which takes longer than a short run does.
      keep_in_register(floats);
      hn::StoreU(floats, kFloats, row + k);
    }
    if (k < length) hn::StoreU(hn::LoadN(kFloats, source + k, length - k), kFloats, row + k);
    row += length;
  }
}

/// For a row whose sum of squares is no ordinary float.
HWY_NOINLINE void round_unusual_row(const float* row, int64_t depth, const float* factors, float norm,
                                    int32_t* target) {
  std::fill_n(target, kRowHeaderWords + divide_up(depth, 2), 0);
  bool is_blank = true;
  for (int64_t k = 0; k < depth; k += kLanes)
    is_blank &= hn::AllTrue(kFloats, hn::Eq(load_at(row, k, depth), splat(0)));
  if (is_blank) return;

  const auto element = [&](int64_t k) { return static_cast<double>(row[k]) * factors[k]; };
  double squares = 0;
  for (int64_t k = 0; k < depth; ++k) squares += element(k) * element(k);
  const double scale = std::sqrt(squares) / norm;
  target[kRowScale] = std::bit_cast<int32_t>(static_cast<float>(scale));
  for (int64_t k = 0; k < depth && scale > 0; ++k) {
    const double value = std::isinf(element(k)) ? std::copysign(1.0, element(k)) : element(k) / scale;
    target[kRowHeaderWords + k / 2] |= static_cast<int32_t>((std::lrint(value) & 0xffff) << (k % 2 * 16));
  }
}

void round_to_int16(const FloatRows& rows, const float* factors, float norm, RoundedRows rounded) {
  const auto [data, stride, count, depth] = rows;
  const int64_t whole = depth / (2 * kLanes) * (2 * kLanes);
  // Calls visit(k, first, second) for each two vectors of a row.
  const auto for_each_pair = [factors, whole, depth = depth](const float* row, const auto& visit) HWY_ATTR {
    const auto weighted = [&](Vector x, int64_t k) HWY_ATTR { return hn::Mul(x, hn::LoadU(kFloats, factors + k)); };
    int64_t k = 0;
    for (; k < whole; k += 2 * kLanes) {
      visit(k, weighted(hn::LoadU(kFloats, row + k), k), weighted(hn::LoadU(kFloats, row + k + kLanes), k + kLanes));
    }
    if (k < depth) visit(k, weighted(load_at(row, k, depth), k), weighted(load_at(row, k + kLanes, depth), k + kLanes));
  };
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t batch = std::min(kLanes, count - first);
    Vector squares[kLanes];
    for (int64_t r = 0; r < kLanes; ++r) {
      Vector even = splat(0);
      Vector odd = splat(0);
      if (r < batch) {
        for_each_pair(data + (first + r) * stride, [&](int64_t /*k*/, Vector a, Vector b) HWY_ATTR {
          even = hn::MulAdd(a, a, even);
          odd = hn::MulAdd(b, b, odd);
        });
      }
      squares[r] = hn::Add(even, odd);
    }
    const Vector total = reduce_each(squares, [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); });
    const auto is_usual = hn::And(hn::Gt(total, splat(kTiny)), hn::Lt(total, splat(kHuge)));
    const uint64_t usual_rows = hn::BitsFromMask(kFloats, is_usual);
    const Vector norms = hn::Sqrt(hn::IfThenElse(is_usual, total, splat(1)));
    HWY_ALIGN float multipliers[kLanes];
    HWY_ALIGN int32_t scales[kLanes];
    hn::Store(hn::Div(splat(norm), norms), kFloats, multipliers);
    hn::Store(hn::BitCast(kWords, hn::Mul(norms, splat(1 / norm))), kWords, scales);
    for (int64_t r = 0; r < batch; ++r) {
      const float* row = data + (first + r) * stride;
      int32_t* target = rounded.row(first + r);
      if (HWY_UNLIKELY((usual_rows >> r & 1U) == 0)) {
        round_unusual_row(row, depth, factors, norm, target);
        continue;
      }
      target[kRowScale] = scales[r];
      const Vector multiplier = splat(multipliers[r]);
      for_each_pair(row, [&](int64_t k, Vector a, Vector b) HWY_ATTR {
        const auto pairs =
            low_halves(hn::MulAdd(a, multiplier, splat(kRounder)), hn::MulAdd(b, multiplier, splat(kRounder)));
        hn::StoreU(hn::BitCast(kWords, pairs), kWords, target + kRowHeaderWords + (k >> 1));
      });
    }
  }
}

/// A row that is not finite gets a scale of NaN.
void round_to_bytes(const FloatRows& rows, RoundedRows rounded) {
  const auto [data, stride, count, depth] = rows;
  const int64_t whole = depth / (4 * kLanes) * (4 * kLanes);
  const auto for_each_four = [whole, depth = depth](const float* row, const auto& visit) HWY_ATTR {
    int64_t k = 0;
    for (; k < whole; k += 4 * kLanes) {
      const auto at = [&](int vector) HWY_ATTR { return hn::LoadU(kFloats, row + k + vector * kLanes); };
      visit(k, at(0), at(1), at(2), at(3));
    }
    const auto at = [&](int vector) HWY_ATTR { return load_at(row, k + vector * kLanes, depth); };
    if (k < depth) visit(k, at(0), at(1), at(2), at(3));
  };
  // Magnitudes are in the order of their bits, with NaN last.
  const auto magnitude = [](Vector x) HWY_ATTR { return hn::BitCast(kWords, hn::Abs(x)); };
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t batch = std::min(kLanes, count - first);
    Words magnitudes[kLanes];
    uint64_t signed_rows = 0;
    for (int64_t r = 0; r < kLanes; ++r) {
      Words largest = hn::Zero(kWords);
      Vector least = splat(0);
      if (r < batch) {
        for_each_four(data + (first + r) * stride, [&](int64_t /*k*/, Vector a, Vector b, Vector c, Vector d) HWY_ATTR {
          largest = hn::Max(largest, hn::Max(hn::Max(magnitude(a), magnitude(b)), hn::Max(magnitude(c), magnitude(d))));
          least = hn::Min(least, hn::Min(hn::Min(a, b), hn::Min(c, d)));
        });
      }
      magnitudes[r] = largest;
      signed_rows |= uint64_t{!hn::AllFalse(kFloats, hn::Lt(least, splat(0)))} << r;
    }
    const Words bits = reduce_each(magnitudes, [](Words a, Words b) HWY_ATTR { return hn::Max(a, b); });
    const Vector largest = hn::BitCast(kFloats, hn::Max(bits, magnitude(splat(kTiny))));
    const auto is_signed = hn::LoadMaskBits(kFloats, reinterpret_cast<const uint8_t*>(&signed_rows));
    const Vector steps = hn::IfThenElse(is_signed, splat(127), splat(255));
    HWY_ALIGN float multipliers[kLanes];
    HWY_ALIGN int32_t scales[kLanes];
    hn::Store(hn::Div(steps, largest), kFloats, multipliers);
    hn::Store(hn::BitCast(kWords, hn::IfThenElse(hn::IsFinite(largest), hn::Div(largest, steps), splat(NAN))), kWords,
              scales);
    for (int64_t r = 0; r < batch; ++r) {
      int32_t* target = rounded.row(first + r);
      const auto sign = static_cast<int32_t>(signed_rows >> r & 1U);
      target[kRowScale] = scales[r];
      target[kRowIsSigned] = -sign;
      const Vector multiplier = splat(multipliers[r]);
      const Vector rounder = splat(kRounder + static_cast<float>(128 * sign));
      for_each_four(data + (first + r) * stride, [&](int64_t k, Vector a, Vector b, Vector c, Vector d) HWY_ATTR {
        const auto halves = [&](Vector low, Vector high) HWY_ATTR {
          return hn::BitCast(hn::RebindToSigned<decltype(kHalves)>(),
                             low_halves(hn::MulAdd(low, multiplier, rounder), hn::MulAdd(high, multiplier, rounder)));
        };
        const auto bytes = hn::OrderedDemote2To(kBytes, halves(a, b), halves(c, d));
        hn::StoreU(hn::BitCast(kWords, bytes), kWords, target + kRowHeaderWords + (k >> 2));
      });
    }
  }
}

/// Multiplies each kRotation floats by the matrix of rotation_entry(), as a fast Walsh-Hadamard transform.
HWY_INLINE void rotate(const float* row, int64_t depth, float* rotated) {
  constexpr int kVectors = kRotation / kLanes;
  static constexpr auto kSigns = [] {
    std::array<float, kRotation> signs{};
    for (int64_t i = 0; i < kRotation; ++i) signs[i] = rotation_entry(i, 0);
    return signs;
  }();
  const Words lanes = hn::Iota(kWords, 0);
  for (int64_t k = 0; k < depth; k += kRotation) {
    Vector x[kVectors];
    MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
      x[v] = hn::Mul(hn::LoadU(kFloats, row + k + v * kLanes), hn::LoadU(kFloats, kSigns.data() + v * kLanes));
    }
    MODELRUN_UNROLLED for (int level = 0; level < std::countr_zero(uint64_t{kLanes}); ++level) {
      const Words step = hn::Set(kWords, 1 << level);
      const auto partners = hn::IndicesFromVec(kFloats, hn::Xor(lanes, step));
      const Vector signs = hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(lanes, step)), splat(-1), splat(1));
      MODELRUN_UNROLLED for (Vector& own : x) own = hn::MulAdd(own, signs, hn::TableLookupLanes(own, partners));
    }
    MODELRUN_UNROLLED for (int level = 0; level < std::countr_zero(uint64_t{kVectors}); ++level) {
      MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const int partner = v ^ (1 << level);
        if (v < partner) x[partner] = hn::Sub(std::exchange(x[v], hn::Add(x[v], x[partner])), x[partner]);
      }
    }
    MODELRUN_UNROLLED for (int v = 0; v < kVectors; ++v) hn::Store(x[v], kFloats, rotated + k + v * kLanes);
  }
}

void rotate_and_round_to_bytes(const FloatRows& rows, RoundedRows rounded) {
  constexpr int64_t kBatch = 4;
  HWY_ALIGN float rotated[kBatch * kMaxSegmentDepth];
  for (int64_t first = 0; first < rows.count; first += kBatch) {
    const int64_t batch = std::min(kBatch, rows.count - first);
    for (int64_t r = 0; r < batch; ++r) {
      rotate(rows.data + (first + r) * rows.stride, rows.depth, rotated + r * rows.depth);
    }
    round_to_bytes({rotated, rows.depth, batch, rows.depth}, rounded.from(first));
  }
}

void pair_rows(const int32_t* first, const int32_t* second, int64_t columns, int32_t* panels, int64_t panel_words) {
  const auto widened = [](const int32_t* row, int64_t column) HWY_ATTR {
    const auto* const halves = reinterpret_cast<const uint16_t*>(row + kRowHeaderWords);
    return hn::PromoteTo(kWords, hn::LoadU(hn::Half<decltype(kHalves)>(), halves + column));
  };
  for (int64_t column = 0; column < columns; column += kLanes) {
    const Words pairs = hn::Or(widened(first, column), hn::ShiftLeft<16>(widened(second, column)));
    hn::Store(pairs, kWords, panels + column / kPanelWidth * panel_words + column % kPanelWidth);
  }
}

HWY_INLINE Vector weights_at(const float* columns, int64_t k) { return hn::LoadU(kFloats, columns + k * kPanelWidth); }
HWY_INLINE void store_scales(Vector scales, int32_t* row) { hn::Store(hn::BitCast(kWords, scales), kWords, row); }

HWY_INLINE Words as_field(Words values, int bits, int position) {
  return hn::ShiftLeftSame(hn::And(values, hn::Set(kWords, (1 << bits) - 1)), position);
}

bool measure_inputs(const float* panel, int64_t depth, float* sizes) {
  Vector shares[kPanelVectors];
  std::ranges::fill(shares, splat(kTiny));
  auto are_usual = hn::SetMask(kFloats, true);
  for (int64_t k = 0; k < depth; ++k) {
    MODELRUN_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      const Vector size = hn::Abs(weights_at(panel + v * kLanes, k));
      are_usual = hn::And(are_usual, hn::Lt(size, splat(kHuge)));
      shares[v] = hn::Max(shares[v], size);
    }
  }
  for (Vector& share : shares) share = hn::Div(splat(1), share);
  for (int64_t k = 0; k < depth; ++k) {
    Vector sum = splat(0);
    MODELRUN_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      sum = hn::MulAdd(hn::Abs(weights_at(panel + v * kLanes, k)), shares[v], sum);
    }
    sizes[k] = hn::ReduceSum(kFloats, sum);
  }
  return hn::AllTrue(kFloats, are_usual);
}

void pack_int16(const float* panel, int64_t depth, const float* factors, int32_t* block) {
  float inverses[kMaxSegmentDepth];
  for (int64_t k = 0; k < depth; ++k) inverses[k] = factors[k] > 0 ? 1 / factors[k] : 0;
  for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
    const auto at = [&](int64_t k) HWY_ATTR { return hn::Mul(weights_at(panel + column, k), splat(inverses[k])); };
    Vector largest = splat(kTiny);
    for (int64_t k = 0; k < depth; ++k) largest = hn::Max(largest, hn::Abs(at(k)));
    const Vector share = hn::Div(splat(1), largest);
    Vector squares = splat(0);
    for (int64_t k = 0; k < depth; ++k) squares = hn::MulAdd(hn::Mul(at(k), share), hn::Mul(at(k), share), squares);
    const Vector multiplier = hn::Mul(share, hn::Min(splat(kMaxInt16), hn::Div(splat(kColumnNorm), hn::Sqrt(squares))));
    store_scales(hn::Div(splat(1), multiplier), block + column);
    // No weight becomes zero, so that its product with an infinity stays one.
    const auto rounded = [&](int64_t k) HWY_ATTR {
      const Vector value = hn::Mul(at(k), multiplier);
      const Vector kept = hn::CopySignToAbs(hn::Max(hn::Abs(value), splat(1)), value);
      return hn::NearestInt(hn::IfThenZeroElse(hn::Eq(at(k), splat(0)), kept));
    };
    for (int64_t k = 0; k < depth; k += 2) {
      const Words high = k + 1 < depth ? hn::ShiftLeft<16>(rounded(k + 1)) : hn::Zero(kWords);
      hn::Store(hn::Or(as_field(rounded(k), 16, 0), high), kWords, block + (1 + k / 2) * kPanelWidth + column);
    }
  }
}

void pack_int8(const float* panel, int64_t depth, const float* scales, int32_t* block) {
  for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
    Words total = hn::Zero(kWords);
    for (int64_t first = 0; first < depth; first += 4) {
      Words word = hn::Zero(kWords);
      for (int i = 0; i < 4 && first + i < depth; ++i) {
        const Words values = hn::NearestInt(weights_at(panel + column, first + i));
        total = hn::Add(total, values);
        word = hn::Or(word, as_field(values, 8, 8 * i));
      }
      hn::Store(word, kWords, block + (2 + first / 4) * kPanelWidth + column);
    }
    store_scales(weights_at(scales + column, 0), block + column);
    hn::Store(hn::Mul(total, hn::Set(kWords, -128)), kWords, block + kPanelWidth + column);
  }
}

void pack_grouped(const float* panel, int64_t depth, const float* scales, int bits, int32_t* block) {
  const auto range = static_cast<float>(1 << (bits - 1));
  const int in_word = 32 / bits;
  for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
    const auto scale_at = [&](int64_t k) HWY_ATTR { return weights_at(scales + column, k / kWeightGroup); };
    Vector largest = splat(kTiny);
    for (int64_t k = 0; k < depth; k += kWeightGroup) largest = hn::Max(largest, hn::Abs(scale_at(k)));
    const Vector share = hn::Div(splat(1), largest);
    Vector squares = splat(0);
    for (int64_t k = 0; k < depth; ++k) {
      const Vector value = hn::Mul(weights_at(panel + column, k), hn::Mul(scale_at(k), share));
      squares = hn::MulAdd(value, value, squares);
    }
    // What a value of 1 becomes in the group of the largest scale.
    const Vector unit = hn::Min(splat(kMaxInt16 / range), hn::Div(splat(kColumnNorm), hn::Sqrt(squares)));
    store_scales(hn::IfThenElse(hn::IsFinite(squares), hn::Div(largest, unit), splat(NAN)), block + column);
    int32_t* row = block + kPanelWidth + column;
    for (int64_t k = 0; k < depth; k += in_word, row += kPanelWidth) {
      if (k % kWeightGroup == 0) {
        const Words multiplier = hn::NearestInt(hn::Mul(hn::Mul(scale_at(k), share), hn::Mul(unit, splat(range))));
        hn::Store(hn::Or(as_field(multiplier, 16, 0), hn::ShiftLeft<16>(multiplier)), kWords, row);
        row += kPanelWidth;
      }
      Words word = hn::Zero(kWords);
      for (int i = 0; i < in_word; ++i) {
        const Words values = hn::NearestInt(weights_at(panel + column, k + i));
        word = hn::Or(word, as_field(values, bits, i % 2 * 16 + 16 - (i / 2 + 1) * bits));
      }
      hn::Store(word, kWords, row);
    }
  }
}

RoundingKernels target_rounding_kernels() {
  return {gather,     round_to_int16, round_to_bytes, rotate_and_round_to_bytes, pair_rows, measure_inputs,
          pack_int16, pack_int8,      pack_grouped};
}

#else

RoundingKernels target_rounding_kernels() { return {}; }

#endif

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_rounding_kernels);

const RoundingKernels& rounding_kernels() {
  static const RoundingKernels kernels = HWY_DYNAMIC_DISPATCH(target_rounding_kernels)();
  return kernels;
}

}  // namespace modelrun::cpu
#endif
