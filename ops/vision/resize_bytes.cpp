#include "ops/vision/resize_bytes.h"

#include "backends/parallel_for.h"

namespace modelrun {
namespace {

/// One axis's weights in fixed point, with the taps that overhang an end added to the one at that end.
class FixedPointTaps {
 public:
  explicit FixedPointTaps(const ResizeAxis& axis) {
    CachedVector<double> exact;
    double largest = 0;
    for (int64_t position = 0; position < axis.output; ++position) {
      const ResizeTaps<double> taps(axis, position);
      const auto inside = [&](int64_t tap) { return std::clamp<int64_t>(taps.first() + tap, 0, axis.input - 1); };
      const Window window{inside(0), inside(taps.count() - 1) - inside(0) + 1, exact.size()};
      exact.resize(exact.size() + window.count);
      for (int64_t tap = 0; tap < taps.count(); ++tap)
        largest = std::max(largest, exact[window.weights + inside(tap) - window.first] += taps.weight(tap));
      windows_.push_back(window);
    }
    constexpr int kMaxFractionBits = 22;
    while (fraction_bits_ < kMaxFractionBits && std::lround(std::ldexp(largest, fraction_bits_ + 1)) <= INT16_MAX)
      ++fraction_bits_;
    for (const double weight : exact)
      weights_.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, fraction_bits_))));
  }

  /// Resamples the rows of a [positions, inner] matrix, writing output row `position` only.
  void apply(const uint8_t* input, int64_t inner, int64_t position, uint8_t* output) const {
    const Window window = windows_[position];
    const int16_t* weights = weights_.data() + window.weights;
    const uint8_t* first = input + window.first * inner;
    const int bits = fraction_bits_;
    // A fixed width lets the compiler use vectors.
    const auto blend = [&]<int64_t kWidth>(int64_t start) {
      int32_t sums[kWidth];
      std::fill_n(sums, kWidth, (1 << bits) / 2);
      for (int64_t tap = 0; tap < window.count; ++tap)
        for (int64_t i = 0; i < kWidth; ++i) sums[i] += weights[tap] * first[tap * inner + start + i];
      for (int64_t i = 0; i < kWidth; ++i)
        output[start + i] = static_cast<uint8_t>(std::clamp(sums[i] >> bits, 0, 255));
    };
    constexpr int64_t kBlock = 32;
    int64_t start = 0;
    for (; start + kBlock <= inner; start += kBlock) blend.operator()<kBlock>(start);
    for (; start < inner; ++start) blend.operator()<1>(start);
  }

 private:
  struct Window {
    int64_t first;
    int64_t count;
    size_t weights;
  };

  CachedVector<Window> windows_;
  CachedVector<int16_t> weights_;
  int fraction_bits_ = 0;
};

/// Resamples the middle dimension of [outer, positions, inner].
void resize_axis(const uint8_t* input, int64_t outer, const ResizeAxis& axis, int64_t inner, uint8_t* output) {
  const FixedPointTaps taps(axis);
  parallel_for(outer, grain_for(axis.output * inner), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      for (int64_t position = 0; position < axis.output; ++position)
        taps.apply(input + i * axis.input * inner, inner, position, output + (i * axis.output + position) * inner);
  });
}

}  // namespace

void resize_bytes(const Tensor& input, PlaneLayout layout, const ResizeAxes& axes, const Tensor& output) {
  const auto& [depth, height, width] = axes;
  const Tensor rows = empty({layout.planes, height.input, width.output, layout.channels}, DType::UInt8);
  resize_axis(input.data<const uint8_t>(), layout.planes * height.input, width, layout.channels, rows.data<uint8_t>());
  resize_axis(rows.data<const uint8_t>(), layout.planes, height, width.output * layout.channels,
              output.data<uint8_t>());
}

}  // namespace modelrun
