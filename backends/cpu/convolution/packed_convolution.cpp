#include "backends/cpu/convolution/direct.h"
#include "core/context.h"
#include "core/layout.h"

namespace modelrun::cpu::convolution {
namespace {

/// A channels-last float32 copy of `input` with zeros at both ends of each row.
Tensor with_padded_rows(const Tensor& input, int64_t before, int64_t after) {
  Shape sizes = input.sizes();
  const int64_t width = std::exchange(sizes.back(), sizes.back() + before + after);
  Tensor padded = empty_strided(sizes, channels_last_strides(sizes));
  const Images images = Images::of(padded);
  const int64_t row_length = sizes.back() * images.channels;
  for (float* row = images.data; row != images.data + padded.numel(); row += row_length) {
    std::fill_n(row, before * images.channels, 0.0F);
    std::fill_n(row + (before + width) * images.channels, after * images.channels, 0.0F);
  }
  padded.narrow(-1, before, width).copy_(input);
  return padded;
}

class PackedConvolution final : public FloatConvolution {
 public:
  explicit PackedConvolution(const Filter& filter)
      : filter_(filter), window_(filter.window()), transposed_(filter.geometry.transposed) {
    constexpr int64_t kFewChannels = 8;
    const int64_t end_padding = std::max<int64_t>(filter.geometry.end_padding.back(), 0);
    const int64_t padding = window_.padding[2] + end_padding;
    // With few channels each tap is too short a loop. Once the padding is in memory, a row of taps is one.
    if (filter_.group_inputs <= kFewChannels && filter.geometry.groups == 1 && !transposed_ &&
        window_.dilation[2] == 1 && padding > 0 && padding <= 2 * window_.kernel[2]) {
      stored_padding_ = {std::exchange(window_.padding[2], 0), end_padding};
    }
  }

  void compute(const Tensor& input, const Finish& finish, const Images& output) const override {
    const Tensor source = stored_padding_ ? with_padded_rows(input, stored_padding_->first, stored_padding_->second)
                                          : channels_last_floats(input);
    const Tensor weights = filter_.weights.to(DType::Float32);
    const DirectProblem problem{filter_, weights.data<const float>(), window_, Images::of(source), finish, output};
    const int64_t multiplications = (transposed_ ? problem.input : output).pixels() * output.channels *
                                    filter_.group_inputs * volume(window_.kernel);
    const double flops = 2.0 * static_cast<double>(multiplications);
    if (transposed_) {
      note_kernel("direct transposed", flops);
      convolve_transposed(problem, threads_for(multiplications));
    } else {
      note_kernel("direct", flops);
      convolve_directly(problem, threads_for(multiplications));
    }
  }

 private:
  PackedFilter filter_;
  Window window_;
  bool transposed_;
  /// Columns of zeros to put before and after the input, which `window_` then leaves out.
  std::optional<std::pair<int64_t, int64_t>> stored_padding_;
};

}  // namespace

Ref<FloatConvolution> make_direct_convolution(const Filter& filter) { return make_ref<PackedConvolution>(filter); }

}  // namespace modelrun::cpu::convolution
