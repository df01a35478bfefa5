#include "backends/cpu/convolution/direct.h"
#include "backends/cpu/convolution/staging.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu::convolution {

DirectConvolution::DirectConvolution(const Filter& filter)
    : filter_(filter),
      window_(filter.window()),
      transposed_(filter.geometry.transposed),
      weight_count_(filter.weight.numel()) {
  constexpr int64_t kFewChannels = 8;
  const int64_t end_padding = std::max<int64_t>(filter.geometry.end_padding.back(), 0);
  const int64_t padding = window_.padding[2] + end_padding;
  // With few channels each tap is too short a loop. Once the padding is in memory, a row of taps is one.
  if (filter_.group_inputs <= kFewChannels && filter.geometry.groups == 1 && !transposed_ && window_.dilation[2] == 1 &&
      padding <= 2 * window_.kernel[2]) {
    stored_padding_ = {std::exchange(window_.padding[2], 0), end_padding};
  }
}

void DirectConvolution::compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const {
  const Tensor source = staged(input);
  const DirectProblem whole = problem(Images::of(source), epilogue, output);
  const int64_t multiplications = (transposed_ ? whole.input : output).pixels() * multiplications_per_window();
  constexpr std::string_view kNames[][2] = {{"direct", "direct transposed"},
                                            {"direct, int16", "direct transposed, int16"},
                                            {"direct, int8", "direct transposed, int8"}};
  const int operands = filter_.integers.empty() ? 0 : (filter_.integers[0].takes_bytes() ? 2 : 1);
  note_kernel(kNames[operands][transposed_ ? 1 : 0], 2.0 * static_cast<double>(multiplications));
  if (transposed_) {
    convolve_transposed(whole, threads_for(multiplications));
  } else {
    convolve_directly(whole, threads_for(multiplications));
  }
}

Tensor DirectConvolution::staged(const Tensor& input) const {
  if (!stored_padding_) return channels_last_floats(input);
  return with_padded_rows(input.to(DType::Float32), stored_padding_->first, stored_padding_->second);
}

}  // namespace modelrun::cpu::convolution
