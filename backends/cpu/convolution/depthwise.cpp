#include "backends/cpu/convolution/depthwise.h"

#include <algorithm>

#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"

namespace modelrun::cpu::convolution {
namespace {

/// Splits the work as the convolution before it most likely did, so that each thread finds its input in its own cache.
DepthwiseConvolution::Part part_for(const Images& output, int64_t columns, int thread, int threads) {
  const int64_t lanes = tile_kernels().lanes;
  const int64_t rows = output.pixels() / output.size[2];
  const auto bound = [&](int64_t count, int64_t unit, int index) {
    return index == threads ? count : split_point(count / unit, threads, index) * unit;
  };
  DepthwiseConvolution::Part part{0, rows, 0, columns, 0, output.channels};
  if (4 * output.pixels() < output.channels && output.channels / lanes >= threads) {
    part.first_channel = bound(output.channels, lanes, thread);
    part.last_channel = bound(output.channels, lanes, thread + 1);
  } else if (rows % threads == 0 || rows >= 4 * threads) {
    part.first_row = bound(rows, 1, thread);
    part.last_row = bound(rows, 1, thread + 1);
  } else {
    part.first_column = bound(columns, kStripPixels, thread);
    part.last_column = bound(columns, kStripPixels, thread + 1);
  }
  return part;
}

}  // namespace

bool DepthwiseConvolution::takes(const Filter& filter) {
  const int64_t group = filter.weight.size(1);
  const int64_t lanes = tile_kernels().lanes;
  constexpr int64_t kMaxMultiplier = 8;
  const int64_t outputs = filter.group_outputs();
  return filter.geometry.groups > 1 && (outputs == group || (group == 1 && outputs <= kMaxMultiplier)) &&
         lanes % group == 0 && filter.weight.size(0) >= lanes;
}

DepthwiseConvolution::DepthwiseConvolution(const Filter& filter)
    : window_(filter.window()),
      transposed_(filter.geometry.transposed),
      group_(filter.weight.size(1)),
      multiplier_(filter.group_outputs() / group_),
      weights_(empty({filter.weight.numel()})),
      zeros_(zeros({filter.weight.size(0)})) {
  filter.pack(0, zeros_.numel(), zeros_.numel(), weights_.data<float>());
}

DepthwiseConvolution::RowPlan DepthwiseConvolution::plan_row(int64_t width) const {
  const int64_t taps = window_.kernel[2], stride = window_.stride[2], dilation = window_.dilation[2];
  if (transposed_) return {strip_kernel(1, 1, 1, group_), stride, 1};
  // Outputs that lie a dilation apart share their inputs as neighbours otherwise do.
  const bool fills_strips = stride == 1 && width / dilation > kStripPixels / 2;
  if (fills_strips) return {strip_kernel(taps, 1, 1, group_), dilation, dilation};
  return {strip_kernel(taps, stride, dilation, group_), 1, stride};
}

Tensor DepthwiseConvolution::staged(const Tensor& input) const {
  if (multiplier_ == 1) return channels_last_floats(input);
  Shape sizes = input.sizes(), copies = sizes;
  sizes[1] *= multiplier_;
  copies.insert_at(2, multiplier_);
  Tensor result = empty_strided(sizes, channels_last_strides(sizes));
  result.reshape(copies).copy_(channels_last_floats(input).unsqueeze(2));
  return result;
}

void DepthwiseConvolution::compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const {
  const Tensor source = staged(input);
  // Channels that two vectors cover would add their own result.
  const bool overlaps = epilogue.residual == output.data && output.channels % tile_kernels().lanes != 0;
  const Tensor residual = overlaps ? output.copy() : Tensor();
  FloatEpilogue own = epilogue;
  if (overlaps) own.residual = floats_or_null(residual);
  const int64_t multiplications = (transposed_ ? Images::of(source) : output).pixels() * weights_.numel();
  note_kernel("depthwise", 2.0 * static_cast<double>(multiplications));
  const int64_t columns = divide_up(output.size[2], plan_row(output.size[2]).phases);
  // A multiplication here takes about three times as long as in a matrix product.
  parallel_region(threads_for(3 * std::max(multiplications, output.pixels() * output.channels)),
                  [&](int thread, int threads) {
                    const Part part = part_for(output, columns, thread, threads);
                    const int64_t offset = part.first_row * output.size[2] * output.channels;
                    Images rows = output;
                    rows.data += offset;
                    compute_part(Images::of(source), INT64_MAX, advanced(own, offset), rows, part);
                  });
}

void DepthwiseConvolution::compute_part(const Images& input, int64_t held_rows, const FloatEpilogue& epilogue,
                                        const Images& output, const Part& part) const {
  const int64_t channels = output.channels;
  const RowPlan plan = plan_row(output.size[2]);
  const StripKernel& kernel = plan.kernel;
  const int64_t phases = plan.phases, stride = plan.stride;
  const int64_t max_runs = volume(window_.kernel) / kernel.taps;
  const int64_t run_inputs = kernel.inputs();
  const int64_t column_step = stride / kernel.step;
  const auto* zeros = zeros_.data<const float>();
  CachedVector<const float*> weights(max_runs);
  CachedVector<const float*> inputs(max_runs * run_inputs);
  CachedVector<Run> runs(max_runs);
  Strip strip{.channels = channels,
              .group = group_,
              .first_channel = part.first_channel,
              .last_channel = part.last_channel,
              .weights = weights.data(),
              .inputs = inputs.data(),
              .input_advance = kStripPixels * stride * channels,
              .epilogue = SplitEpilogue(epilogue),
              .output = output.data,
              .output_step = phases * channels};
  const auto compute_phase = [&](int64_t row, int64_t phase) {
    strip.runs = find_runs(input, held_rows, output.size, row, phase, kernel.taps, runs.data(), weights.data());
    int64_t lowest = 0, highest = INT32_MIN;
    for (const Run run : std::span(runs).first(strip.runs)) {
      lowest = std::min(lowest, run.first_column);
      highest = std::max(highest, run.first_column + (kernel.taps - 1) * column_step);
    }
    const int64_t end = std::min(divide_up(output.size[2] - phase, phases), part.last_column);
    // The outputs before this one have no tap in the padding at the end of a row.
    const int64_t interior_end = std::min(divide_up(input.size[2] - highest, stride), end);
    for (int64_t x = part.first_column; x < end; x += strip.repeats * kStripPixels) {
      const float** pointer = inputs.data();
      for (const Run run : std::span(runs).first(strip.runs)) {
        int64_t column = x * stride + run.first_column;
        for (int64_t index = 0; index < run_inputs; ++index, column += column_step) {
          const bool is_inside = static_cast<uint64_t>(column) < static_cast<uint64_t>(input.size[2]);
          *pointer++ = is_inside ? run.row + column * channels : zeros;
        }
      }
      strip.output_offset = ((row - part.first_row) * output.size[2] + x * phases + phase) * channels;
      strip.pixels = std::min(kStripPixels, end - x);
      strip.repeats = x * stride + lowest < 0 ? 1 : std::max<int64_t>((interior_end - x) / kStripPixels, 1);
      kernel.function(strip);
    }
  };
  for (int64_t row = part.first_row; row < part.last_row; ++row) {
    for (int64_t phase = 0; phase < std::min(phases, output.size[2]); ++phase) compute_phase(row, phase);
  }
}

std::optional<int64_t> DepthwiseConvolution::source_of(size_t axis, int64_t output, int64_t tap) const {
  const int64_t offset = tap * window_.dilation[axis] - window_.padding[axis], stride = window_.stride[axis];
  if (!transposed_) return output * stride + offset;
  return (output - offset) % stride == 0 ? std::optional((output - offset) / stride) : std::nullopt;
}

int64_t DepthwiseConvolution::find_runs(const Images& input, int64_t held_rows, const Extent& size, int64_t row,
                                        int64_t column, int64_t run_taps, Run* runs, const float** weights) const {
  const int64_t image = row / (size[0] * size[1]), output_z = row / size[1] % size[0], output_y = row % size[1];
  const auto* all_weights = weights_.data<const float>();
  int64_t count = 0;
  for (int64_t tap_z = 0; tap_z < window_.kernel[0]; ++tap_z) {
    for (int64_t tap_y = 0; tap_y < window_.kernel[1]; ++tap_y) {
      const int64_t z = source_of(0, output_z, tap_z).value_or(-1);
      const int64_t y = source_of(1, output_y, tap_y).value_or(-1);
      if (z < 0 || z >= input.size[0] || y < 0 || y >= input.size[1]) continue;
      const int64_t place = ((image * input.size[0] + z) * input.size[1] + y) % held_rows;
      for (int64_t tap_x = 0; tap_x < window_.kernel[2]; tap_x += run_taps) {
        const std::optional<int64_t> x = source_of(2, column, tap_x);
        if (!x) continue;
        const int64_t tap = (tap_z * window_.kernel[1] + tap_y) * window_.kernel[2] + tap_x;
        weights[count] = all_weights + tap * group_ * input.channels;
        runs[count++] = {input.data + place * input.size[2] * input.channels, *x};
      }
    }
  }
  return count;
}

}  // namespace modelrun::cpu::convolution
