// Convolution in which each channel has a filter of its own, so that a vector holds neighbouring channels.
#include <algorithm>

#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/convolution/tile.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/parallel.h"
#include "core/context.h"

#ifndef MODELRUN_DEPTHWISE_STRIP
#define MODELRUN_DEPTHWISE_STRIP
namespace modelrun::cpu::convolution {

constexpr int64_t kStripPixels = 8;

/// Neighbouring outputs of one row, in all channels. The taps come in runs that share the inputs that they load.
struct Strip {
  int64_t pixels;
  int64_t channels;
  int64_t runs;
  /// For each run, its first [tap][channel], and the pixels that it slides over.
  const float* const* weights;
  const float* const* inputs;
  const float* bias;
  const float* residual;
  float low;
  float high;
  float* output;
};

struct StripKernel {
  void (*function)(const Strip&);
  /// Taps in a run.
  int64_t taps;
  /// How far apart in a run's inputs neighbouring outputs start.
  int64_t step;

  constexpr int64_t inputs() const { return (kStripPixels - 1) * step + taps; }
};

}  // namespace modelrun::cpu::convolution
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/convolution/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::convolution::HWY_NAMESPACE {
namespace {

template <int kTaps, int kStep>
void convolve_strip(const Strip& original) {
  constexpr int kInputs = (kStripPixels - 1) * kStep + kTaps;
  const Strip strip = original;
  const Vector low = hn::Set(kFloats, strip.low);
  const Vector high = hn::Set(kFloats, strip.high);
  for (int64_t next = 0; next < strip.channels; next += kLanes) {
    // The last vector overlaps the one before it, rather than reach past the channels.
    const int64_t channel = std::min(next, strip.channels - kLanes);
    const Vector bias = strip.bias != nullptr ? hn::LoadU(kFloats, strip.bias + channel) : hn::Zero(kFloats);
    Vector sums[kStripPixels];
    MODELRUN_UNROLLED for (Vector& sum : sums) sum = bias;
    for (int64_t run = 0; run < strip.runs; ++run) {
      Vector weights[kTaps];
      MODELRUN_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
        weights[tap] = hn::LoadU(kFloats, strip.weights[run] + tap * strip.channels + channel);
      }
      MODELRUN_UNROLLED for (int column = 0; column < kInputs; ++column) {
        Vector input = hn::LoadU(kFloats, strip.inputs[run * kInputs + column] + channel);
        keep_in_register(input);
        MODELRUN_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
          const int pixel = (column - tap) / kStep;
          if (column >= tap && (column - tap) % kStep == 0 && pixel < kStripPixels) {
            sums[pixel] = hn::MulAdd(input, weights[tap], sums[pixel]);
          }
        }
      }
    }
    MODELRUN_UNROLLED for (int pixel = 0; pixel < kStripPixels; ++pixel) {
      if (pixel >= strip.pixels) break;
      const int64_t offset = pixel * strip.channels + channel;
      if (strip.residual != nullptr) sums[pixel] = hn::Add(sums[pixel], hn::LoadU(kFloats, strip.residual + offset));
      hn::StoreU(clamp_vector(sums[pixel], low, high), kFloats, strip.output + offset);
    }
  }
}

template <int kTaps, int kStep>
constexpr StripKernel kStripKernel{&convolve_strip<kTaps, kStep>, kTaps, kStep};

}  // namespace

StripKernel choose_strip_kernel(int64_t width, int64_t stride, int64_t dilation) {
  for (const StripKernel& kernel :
       {kStripKernel<3, 1>, kStripKernel<3, 2>, kStripKernel<5, 1>, kStripKernel<5, 2>, kStripKernel<7, 1>}) {
    if (dilation == 1 && width % kernel.taps == 0 && stride == kernel.step) return kernel;
  }
  return kStripKernel<1, 1>;
}

}  // namespace modelrun::cpu::convolution::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu::convolution {

HWY_EXPORT(choose_strip_kernel);

namespace {

class DepthwiseConvolution final : public FloatConvolution {
 public:
  explicit DepthwiseConvolution(const Filter& filter)
      : window_(filter.window()),
        kernel_(HWY_DYNAMIC_DISPATCH(choose_strip_kernel)(window_.kernel[2], window_.stride[2], window_.dilation[2])),
        weights_(empty({filter.weight.numel()})),
        zeros_(zeros({filter.geometry.groups})) {
    filter.pack(0, filter.geometry.groups, filter.geometry.groups, weights_.data<float>());
  }

  void compute(const Tensor& input, const Finish& finish, const Images& output) const override {
    const Tensor source = channels_last_floats(input);
    // Channels that two vectors cover would add their own result.
    const bool overlaps = finish.residual == output.data && output.channels % tile_kernels().lanes != 0;
    const Tensor residual = overlaps ? output.copy() : Tensor();
    Finish safe_finish = finish;
    if (overlaps) safe_finish.residual = residual.data<const float>();

    const int64_t multiplications = output.pixels() * weights_.numel();
    note_kernel("depthwise", 2.0 * static_cast<double>(multiplications));
    // A multiplication here takes about four times as long as in a matrix product.
    parallel_region(threads_for(4 * multiplications), [&](int thread, int threads) {
      const int64_t strips = output.pixels() / output.size[2] * divide_up(output.size[2], kStripPixels);
      compute_strips(Images::of(source), window_, safe_finish, output, split_point(strips, threads, thread),
                     split_point(strips, threads, thread + 1));
    });
  }

 private:
  void compute_strips(const Images& input, const Window& window, const Finish& finish, const Images& output,
                      int64_t first, int64_t last) const {
    const int64_t channels = output.channels;
    const int64_t most_runs = volume(window.kernel) / kernel_.taps;
    const int64_t run_inputs = kernel_.inputs();
    const int64_t column_step = window.stride[2] / kernel_.step;
    const int64_t strips_in_row = divide_up(output.size[2], kStripPixels);
    const auto* zeros = zeros_.data<const float>();
    CachedVector<const float*> weights(most_runs);
    CachedVector<const float*> inputs(most_runs * run_inputs);
    CachedVector<Run> runs(most_runs);
    Strip strip{.channels = channels,
                .weights = weights.data(),
                .inputs = inputs.data(),
                .bias = finish.bias,
                .low = finish.low,
                .high = finish.high};
    for (int64_t row = first / strips_in_row; row * strips_in_row < last; ++row) {
      strip.runs = find_runs(input, window, output.size, row, runs.data(), weights.data());
      const int64_t begin = std::max<int64_t>(first - row * strips_in_row, 0) * kStripPixels;
      const int64_t end = std::min((last - row * strips_in_row) * kStripPixels, output.size[2]);
      for (int64_t x = begin; x < end; x += kStripPixels) {
        const float** pointer = inputs.data();
        for (const Run& run : std::span(runs).first(strip.runs)) {
          int64_t column = x * window.stride[2] + run.first_column;
          for (int64_t index = 0; index < run_inputs; ++index, column += column_step) {
            const bool is_inside = static_cast<uint64_t>(column) < static_cast<uint64_t>(input.size[2]);
            *pointer++ = is_inside ? run.row + column * channels : zeros;
          }
        }
        const int64_t offset = (row * output.size[2] + x) * channels;
        strip.pixels = std::min(kStripPixels, end - x);
        strip.output = output.data + offset;
        strip.residual = finish.residual != nullptr ? finish.residual + offset : nullptr;
        kernel_.function(strip);
        if (finish.activation) activate(finish.activation, strip.output, 1, strip.pixels * channels, 0);
      }
    }
  }

  struct Run {
    const float* row;
    int64_t first_column;
  };

  /// Lists the runs of one output row whose input row is not padding, and returns how many there are.
  int64_t find_runs(const Images& input, const Window& window, const Extent& size, int64_t row, Run* runs,
                    const float** weights) const {
    const int64_t image = row / (size[0] * size[1]);
    const int64_t first_z = row / size[1] % size[0] * window.stride[0] - window.padding[0];
    const int64_t first_y = row % size[1] * window.stride[1] - window.padding[1];
    const auto* all_weights = reinterpret_cast<const float*>(weights_.raw_data());
    int64_t count = 0;
    for (int64_t tap_z = 0; tap_z < window.kernel[0]; ++tap_z) {
      for (int64_t tap_y = 0; tap_y < window.kernel[1]; ++tap_y) {
        const int64_t z = first_z + tap_z * window.dilation[0];
        const int64_t y = first_y + tap_y * window.dilation[1];
        if (z < 0 || z >= input.size[0] || y < 0 || y >= input.size[1]) continue;
        const int64_t input_row = (image * input.size[0] + z) * input.size[1] + y;
        for (int64_t tap_x = 0; tap_x < window.kernel[2]; tap_x += kernel_.taps) {
          weights[count] =
              all_weights + ((tap_z * window.kernel[1] + tap_y) * window.kernel[2] + tap_x) * input.channels;
          runs[count++] = {input.data + input_row * input.size[2] * input.channels,
                           tap_x * window.dilation[2] - window.padding[2]};
        }
      }
    }
    return count;
  }

  Window window_;
  StripKernel kernel_;
  /// [tap][channel]. So few that they stay float32.
  Tensor weights_;
  /// What a tap in the padding reads.
  Tensor zeros_;
};

}  // namespace

Ref<FloatConvolution> make_depthwise_convolution(const Filter& filter) {
  if (filter.geometry.transposed || filter.weight.size(1) != 1 || filter.group_outputs() != 1 ||
      filter.geometry.groups < tile_kernels().lanes) {
    return {};
  }
  return make_ref<DepthwiseConvolution>(filter);
}

}  // namespace modelrun::cpu::convolution
#endif
