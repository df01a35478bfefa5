#include "backends/cpu/convolution/separable.h"

#include <algorithm>

#include "backends/cpu/convolution/depthwise.h"
#include "backends/cpu/convolution/direct.h"
#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu::convolution {
namespace {

/// What a band's two buffers should hold together, unless that leaves too few pixels to reuse the weights on.
constexpr int64_t kBandFloats = 48 * 1024;
constexpr int64_t kMinBandPixels = 96;

Images images_of(const Shape& sizes) { return {nullptr, sizes[0], to_extent(sizes, 2, 1), sizes[1]}; }
int64_t row_floats(const Images& images) { return images.size[2] * images.channels; }

/// `count` rows of one image, with the width and channels of `like`.
Images band(const Images& like, float* data, int64_t count) {
  return {data, 1, {1, count, like.size[2]}, like.channels};
}

/// Rows are counted through all the images of the batch.
class SeparableChain {
 public:
  /// The middle images need no data where there is a dense convolution on that side.
  SeparableChain(std::optional<DirectProblem> before, const DepthwiseConvolution& depthwise, const Images& middle_input,
                 const FloatEpilogue& middle_epilogue, const Images& middle_output, std::optional<DirectProblem> after)
      : before_(std::move(before)),
        depthwise_(depthwise),
        input_(middle_input),
        epilogue_(middle_epilogue),
        output_(middle_output),
        after_(std::move(after)) {}

  void run(int threads) {
    const int64_t rows = output_.batch * output_.size[1];
    const int64_t share = std::min(divide_up(rows, threads), output_.size[1]);
    const int64_t floats_for_row = row_floats(input_) * window().stride[1] + row_floats(output_);
    const int64_t wanted = std::max(kBandFloats / floats_for_row, divide_up(kMinBandPixels, output_.size[2]));
    band_rows_ = divide_up(share, divide_up(share, wanted));
    held_rows_ = before_ ? rows_under(window(), band_rows_) : INT64_MAX;
    const int64_t held_floats = before_ ? whole_lines(held_rows_ * row_floats(input_)) : 0;
    const int64_t thread_floats = held_floats + (after_ ? whole_lines(band_rows_ * row_floats(output_)) : 0);
    const Tensor scratch = empty({threads * thread_floats});
    auto* buffers = scratch.data<float>();
    parallel_region(threads, [&](int thread, int team) {
      float* held = buffers + thread * thread_floats;
      run_rows(split_point(rows, team, thread), split_point(rows, team, thread + 1), held, held + held_floats);
    });
  }

  /// How many rows of input lie under so many of output.
  static int64_t rows_under(const Window& window, int64_t rows) {
    return (rows - 1) * window.stride[1] + (window.kernel[1] - 1) * window.dilation[1] + 1;
  }

 private:
  static int64_t whole_lines(int64_t floats) { return round_up(floats, kCacheLine / sizeof(float)); }
  const Window& window() const { return depthwise_.window(); }

  void run_rows(int64_t first, int64_t last, float* held, float* filtered) const {
    Images input = input_;
    if (before_) input.data = held;
    int64_t produced = 0;
    for (int64_t count = 0; first < last; first += count) {
      const int64_t image = first / output_.size[1];
      const int64_t y = first % output_.size[1];
      count = std::min({band_rows_, last - first, output_.size[1] - y});
      if (before_) {
        const int64_t top = y * window().stride[1] - window().padding[1];
        const auto row_at = [&](int64_t at) {
          return image * input.size[1] + std::clamp<int64_t>(at, 0, input.size[1]);
        };
        const int64_t needed = row_at(top + rows_under(window(), count));
        produce(std::max(produced, row_at(top)), needed, held);
        produced = needed;
      }
      Images output = output_;
      output.data = after_ ? filtered : output_.data + first * row_floats(output_);
      depthwise_.compute_part(input, held_rows_, advanced(epilogue_, first * row_floats(output_)), output,
                              {first, first + count, 0, output.size[2], 0, output.channels});
      if (after_) consume(first, count, filtered);
    }
  }

  /// Runs the first convolution for some rows of one image, each into its place among the held rows.
  void produce(int64_t first, int64_t last, float* held) const {
    for (int64_t count = 0; first < last; first += count) {
      count = std::min(last - first, held_rows_ - first % held_rows_);
      DirectProblem part = *before_;
      const Images& source = before_->input;
      const int64_t top = first % input_.size[1] * part.window.stride[1] - part.window.padding[1];
      const int64_t skipped = std::clamp<int64_t>(top, 0, source.size[1]);
      const int64_t end = std::clamp<int64_t>(top + rows_under(part.window, count), skipped, source.size[1]);
      part.input = band(source, source.data + (first / input_.size[1] * source.size[1] + skipped) * row_floats(source),
                        end - skipped);
      part.window.padding[1] = skipped - top;
      part.output = band(input_, held + first % held_rows_ * row_floats(input_), count);
      convolve_directly(part, 1);
    }
  }

  void consume(int64_t first, int64_t count, float* filtered) const {
    DirectProblem part = *after_;
    part.input = band(output_, filtered, count);
    part.epilogue = advanced(part.epilogue, first * row_floats(part.output));
    part.output = band(part.output, part.output.data + first * row_floats(part.output), count);
    convolve_directly(part, 1);
  }

  std::optional<DirectProblem> before_;
  const DepthwiseConvolution& depthwise_;
  Images input_;
  FloatEpilogue epilogue_;
  Images output_;
  std::optional<DirectProblem> after_;
  int64_t band_rows_ = 0;
  int64_t held_rows_ = 0;
};

/// Threads that split rows may get unequal shares, and each makes again the input rows that it shares with a neighbour.
bool splits_well(const Window& window, int64_t rows, int threads) {
  const int64_t shared_rows = std::max<int64_t>(SeparableChain::rows_under(window, 1) - window.stride[1], 0);
  const int64_t made = divide_up(rows, threads) * window.stride[1] * threads + shared_rows * (threads - 1);
  constexpr int64_t kMaxPercent = 115;
  return made * 100 <= rows * window.stride[1] * kMaxPercent;
}

}  // namespace

bool run_separable(const Tensor& input, std::span<const ConvolutionStage> stages, const Tensor& output) {
  const auto direct_at = [&](size_t index) {
    return dynamic_cast<const DirectConvolution*>(stages[index].convolution);
  };
  const DirectConvolution* before = direct_at(0);
  const size_t middle = before != nullptr ? 1 : 0;
  if (input.dtype() != DType::Float32 || input.dim() != 4 || stages.size() < 2 || stages.size() > middle + 2)
    return false;
  const auto* depthwise = dynamic_cast<const DepthwiseConvolution*>(stages[middle].convolution);
  const bool has_after = stages.size() == middle + 2;
  const DirectConvolution* after = has_after ? direct_at(middle + 1) : nullptr;
  const Epilogue& last = stages.back().epilogue;
  if (depthwise == nullptr || !depthwise->is_plain() || (before != nullptr && before->is_transposed()) ||
      (last.residual.defined() && last.residual.raw_data() == output.raw_data())) {
    return false;
  }
  Images wide = images_of(before != nullptr ? stages[0].output_sizes : input.sizes());
  const Images filtered = has_after ? images_of(stages[middle].output_sizes) : Images::of(output);
  if (has_after && (after == nullptr || after->is_transposed() || !is_pointwise(after->window()) ||
                    Images::of(output).size != filtered.size)) {
    return false;
  }
  const int64_t multiplications = (before != nullptr ? wide.pixels() * before->multiplications_per_window() : 0) +
                                  filtered.pixels() * (depthwise->multiplications_per_window() +
                                                       (has_after ? after->multiplications_per_window() : 0));
  const int threads = threads_for(multiplications);
  if (!splits_well(depthwise->window(), filtered.batch * filtered.size[1], threads)) return false;

  note_kernel("separable", 2.0 * static_cast<double>(multiplications));
  const Tensor source = before != nullptr ? before->staged(input) : channels_last_floats(input);
  const auto epilogue_of = [&](size_t stage) { return stages[stage].epilogue.map(floats_or_null); };
  std::optional<DirectProblem> first;
  std::optional<DirectProblem> third;
  if (before != nullptr) {
    first.emplace(before->problem(Images::of(source), epilogue_of(0), wide));
  } else {
    wide = Images::of(source);
  }
  if (has_after) third.emplace(after->problem(filtered, epilogue_of(middle + 1), Images::of(output)));
  SeparableChain(first, *depthwise, wide, epilogue_of(middle), filtered, third).run(threads);
  return true;
}

}  // namespace modelrun::cpu::convolution
