#include "backends/cpu/image/pixel_kernels.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/image/pixel_kernels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "backends/cpu/simd/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr hn::ScalableTag<int64_t> kLongs;

void channel_maxima(const float* plane, int64_t channels, const PoolBox& box, float* maxima, int64_t* positions) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kFloats));
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const int64_t count = std::min(lanes, channels - channel);
    auto best = hn::Set(kFloats, -std::numeric_limits<float>::infinity());
    auto winner = hn::Set(kInts, static_cast<int32_t>(box.position(0, 0, 0)));
    for (int64_t z = 0; z < box.windows[0].count; ++z) {
      for (int64_t y = 0; y < box.windows[1].count; ++y) {
        for (int64_t x = 0; x < box.windows[2].count; ++x) {
          const int64_t position = box.position(z, y, x);
          const auto value = load_up_to(kFloats, plane + position * channels + channel, count);
          const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          winner = hn::IfThenElse(hn::RebindMask(kInts, wins), hn::Set(kInts, static_cast<int32_t>(position)), winner);
        }
      }
    }
    store_up_to(best, kFloats, maxima + channel, count);
    store_up_to(hn::PromoteLowerTo(kLongs, winner), kLongs, positions + channel, count);
    if (count > lanes / 2)
      store_up_to(hn::PromoteUpperTo(kLongs, winner), kLongs, positions + channel + lanes / 2, count - lanes / 2);
  }
}

void bilinear_samples(const PlanarImage& image, std::span<const float> columns, std::span<const float> rows,
                      float* output, int64_t channel_stride) {
  const auto one = hn::Set(kInts, 1);
  const auto width = hn::Set(kInts, static_cast<int32_t>(image.width));
  const auto height = hn::Set(kInts, static_cast<int32_t>(image.height));
  const auto inside = [](auto index, auto size) HWY_ATTR {
    return hn::RebindMask(kFloats, hn::AndNot(hn::IsNegative(index), hn::Lt(index, size)));
  };
  for (size_t i = 0; i < columns.size(); i += hn::Lanes(kFloats)) {
    const auto count = static_cast<int64_t>(columns.size() - i);
    const auto x = load_up_to(kFloats, columns.data() + i, count), y = load_up_to(kFloats, rows.data() + i, count);
    const auto right_share = hn::Sub(x, hn::Floor(x)), lower_share = hn::Sub(y, hn::Floor(y));
    const auto left_share = hn::Sub(hn::Set(kFloats, 1), right_share);
    const auto upper_share = hn::Sub(hn::Set(kFloats, 1), lower_share);
    const auto left = hn::ConvertTo(kInts, hn::Floor(x)), upper = hn::ConvertTo(kInts, hn::Floor(y));
    const auto has_left = inside(left, width), has_right = inside(hn::Add(left, one), width);
    const auto has_upper = inside(upper, height), has_lower = inside(hn::Add(upper, one), height);
    const auto corner = hn::MulAdd(upper, width, left);
    for (int64_t channel = 0; channel < image.channels; ++channel) {
      const float* const plane = image.pixels + channel * image.height * image.width;
      const auto along_row = [&](auto has_row, auto first) HWY_ATTR {
        const auto at_left = hn::MaskedGatherIndex(hn::And(has_row, has_left), kFloats, plane, first);
        const auto at_right = hn::MaskedGatherIndex(hn::And(has_row, has_right), kFloats, plane, hn::Add(first, one));
        return hn::MulAdd(at_right, right_share, hn::Mul(at_left, left_share));
      };
      const auto value = hn::MulAdd(along_row(has_lower, hn::Add(corner, width)), lower_share,
                                    hn::Mul(along_row(has_upper, corner), upper_share));
      store_up_to(value, kFloats, output + channel * channel_stride + i, count);
    }
  }
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(channel_maxima);
HWY_EXPORT(bilinear_samples);

void find_channel_maxima(const float* plane, int64_t channels, const PoolBox& box, float* maxima, int64_t* positions) {
  HWY_DYNAMIC_DISPATCH(channel_maxima)(plane, channels, box, maxima, positions);
}

void sample_bilinear(const PlanarImage& image, std::span<const float> columns, std::span<const float> rows,
                     float* output, int64_t channel_stride) {
  HWY_DYNAMIC_DISPATCH(bilinear_samples)(image, columns, rows, output, channel_stride);
}

}  // namespace modelrun::cpu
#endif
