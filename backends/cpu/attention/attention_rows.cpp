#include "backends/cpu/attention/attention_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/attention_rows.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

constexpr Lanes::Tag kFloats;
/// Weights below exp of this count for nothing, and would make slow denormal products with the values.
constexpr float kNegligibleExponent = -70;

HWY_INLINE LaneMask load_flags(const bool* flags, int64_t available) {
  const hn::Rebind<uint8_t, Lanes::Tag> bytes;
  const hn::RebindToSigned<Lanes::Tag> integers;
  const auto* data = reinterpret_cast<const uint8_t*>(flags);
  const auto loaded = available >= Lanes::kCount ? hn::LoadU(bytes, data) : hn::LoadN(bytes, data, available);
  return {hn::RebindMask(kFloats, hn::Gt(hn::PromoteTo(integers, loaded), hn::Zero(integers)))};
}

/// Scales and masks the visible scores in place, and returns the largest. A NaN may or may not count as that.
HWY_INLINE float mask_scores(const ScoreRow& row, float scale) {
  auto largest = hn::Set(kFloats, -INFINITY);
  for (int64_t i = 0; i < row.visible; i += Lanes::kCount) {
    const int64_t available = row.visible - i;
    Lanes x = Lanes(hn::LoadU(kFloats, row.scores + i)) * scale;
    if (row.added_mask) x = x + Lanes::load(row.added_mask + i, available);
    if (row.bool_mask != nullptr) x = x + select(load_flags(row.bool_mask + i, available), 0, -INFINITY);
    if (available < Lanes::kCount) x = select({hn::FirstN(kFloats, available)}, x, -INFINITY);
    hn::StoreU(x.raw, kFloats, row.scores + i);
    largest = hn::Max(largest, x.raw);
  }
  return hn::ReduceMax(kFloats, largest);
}

HWY_INLINE Lanes weight_of(Lanes exponent) {
  const LaneMask vanishes = exponent < kNegligibleExponent;
  return hn::IfThenZeroElse(vanishes.raw, add_moderate_exp(0.0F, hn::IfThenZeroElse(vanishes.raw, exponent.raw)).raw);
}

float exponentiate(const ScoreRow& scores, float scale, RunningSoftmax& softmax) {
  const ScoreRow row = scores;  // A copy, which the stores below cannot be suspected of changing.
  const float largest = std::max(softmax.largest, mask_scores(row, scale));
  const Lanes shift = largest == -INFINITY ? 0 : largest;
  Lanes sum = 0.0F;
  int64_t i = 0;
  for (; i < row.visible; i += Lanes::kCount) {
    const Lanes weight = weight_of(Lanes(hn::LoadU(kFloats, row.scores + i)) - shift);
    hn::StoreU(weight.raw, kFloats, row.scores + i);
    sum = sum + weight;
  }
  for (; i < row.count; i += Lanes::kCount) hn::StoreU(hn::Zero(kFloats), kFloats, row.scores + i);

  const bool must_shrink = softmax.sum != 0 && largest != softmax.largest;
  const float shrink = must_shrink ? hn::GetLane(weight_of(softmax.largest - largest).raw) : 1;
  softmax = {largest, softmax.sum * shrink + hn::ReduceSum(kFloats, sum.raw)};
  return shrink;
}

void scale(const float* source, float factor, float* target, int64_t count) {
  for (int64_t i = 0; i < count; i += Lanes::kCount) {
    (Lanes::load(source + i, count - i) * factor).store(target + i, count - i);
  }
}

/// Magnitudes are in the order of their bits, with NaN last.
template <class Bits>
bool is_below(const MatrixView& rows, Bits bound) {
  const hn::ScalableTag<Bits> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const auto magnitude = hn::Set(tag, std::numeric_limits<Bits>::max());
  const bool is_dense = rows.depth_stride == rows.columns;
  const int64_t length = is_dense ? rows.depth * rows.columns : rows.columns;
  auto largest = hn::Zero(tag);
  for (int64_t row = 0; row < (is_dense ? 1 : rows.depth); ++row) {
    const Bits* data = static_cast<const Bits*>(rows.data) + row * rows.depth_stride;
    int64_t i = 0;
    for (; i + lanes <= length; i += lanes) largest = hn::Max(largest, hn::And(hn::LoadU(tag, data + i), magnitude));
    if (i < length) largest = hn::Max(largest, hn::And(hn::LoadN(tag, data + i, length - i), magnitude));
  }
  return hn::AllTrue(tag, hn::Lt(largest, hn::Set(tag, bound)));
}

bool is_moderate(const MatrixView& rows) {
  constexpr auto kBound = std::bit_cast<int32_t>(0x1p36F);
  constexpr int16_t kHalfInfinity = 0x7c00;
  if (rows.dtype == DType::Float32) return is_below(rows, kBound);
  return is_below<int16_t>(rows, rows.dtype == DType::Float16 ? kHalfInfinity : kBound >> 16);
}

AttentionRowKernels target_row_kernels() { return {exponentiate, scale, is_moderate}; }

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_row_kernels);

const AttentionRowKernels& attention_row_kernels() {
  static const AttentionRowKernels kernels = HWY_DYNAMIC_DISPATCH(target_row_kernels)();
  return kernels;
}

}  // namespace modelrun::cpu
#endif
