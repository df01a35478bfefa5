#include "backends/cpu/convolution/depthwise.h"

#include <algorithm>

#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu::convolution {
namespace {

/// Splits the work as the convolution before it most likely did, so that each thread finds its input in its own cache.
DepthwiseConvolution::Part part_for(const Images& output, int thread, int threads) {
  const int64_t lanes = tile_kernels().lanes;
  const int64_t rows = output.pixels() / output.size[2];
  const auto bound = [&](int64_t count, int64_t unit, int index) {
    return index == threads ? count : split_point(count / unit, threads, index) * unit;
  };
  DepthwiseConvolution::Part part{0, rows, 0, output.size[2], 0, output.channels};
  if (4 * output.pixels() < output.channels && output.channels / lanes >= threads) {
    part.first_channel = bound(output.channels, lanes, thread);
    part.last_channel = bound(output.channels, lanes, thread + 1);
  } else if (rows % threads == 0 || rows >= 4 * threads) {
    part.first_row = bound(rows, 1, thread);
    part.last_row = bound(rows, 1, thread + 1);
  } else {
    part.first_column = bound(output.size[2], kStripPixels, thread);
    part.last_column = bound(output.size[2], kStripPixels, thread + 1);
  }
  return part;
}

}  // namespace

bool DepthwiseConvolution::takes(const Filter& filter) {
  const int64_t group = filter.weight.size(1);
  const int64_t lanes = tile_kernels().lanes;
  return !filter.geometry.transposed && filter.geometry.groups > 1 && filter.group_outputs() == group &&
         lanes % group == 0 && filter.weight.size(0) >= lanes;
}

DepthwiseConvolution::DepthwiseConvolution(const Filter& filter)
    : window_(filter.window()),
      group_(filter.weight.size(1)),
      kernel_(strip_kernel(window_.kernel[2], window_.stride[2], window_.dilation[2], group_)),
      weights_(empty({filter.weight.numel()})),
      zeros_(zeros({filter.weight.size(0)})) {
  filter.pack(0, zeros_.numel(), zeros_.numel(), weights_.data<float>());
}

void DepthwiseConvolution::compute(const Tensor& input, const FloatEpilogue& epilogue, const Images& output) const {
  const Tensor source = channels_last_floats(input);
  // Channels that two vectors cover would add their own result.
  const bool overlaps = epilogue.residual == output.data && output.channels % tile_kernels().lanes != 0;
  const Tensor residual = overlaps ? output.copy() : Tensor();
  FloatEpilogue own = epilogue;
  if (overlaps) own.residual = floats_or_null(residual);
  const int64_t multiplications = output.pixels() * weights_.numel();
  note_kernel("depthwise", 2.0 * static_cast<double>(multiplications));
  // A multiplication here takes about three times as long as in a matrix product.
  parallel_region(threads_for(3 * multiplications), [&](int thread, int threads) {
    const Part part = part_for(output, thread, threads);
    const int64_t offset = part.first_row * output.size[2] * output.channels;
    Images rows = output;
    rows.data += offset;
    compute_part(Images::of(source), INT64_MAX, advanced(own, offset), rows, part);
  });
}

void DepthwiseConvolution::compute_part(const Images& input, int64_t held_rows, const FloatEpilogue& epilogue,
                                        const Images& output, const Part& part) const {
  const int64_t channels = output.channels;
  const int64_t max_runs = volume(window_.kernel) / kernel_.taps;
  const int64_t run_inputs = kernel_.inputs();
  const int64_t stride = window_.stride[2];
  const int64_t column_step = stride / kernel_.step;
  // The outputs before this one have no tap in the padding at the end of a row.
  const int64_t reach = (window_.kernel[2] - 1) * window_.dilation[2] - window_.padding[2];
  const int64_t interior_end = std::min(divide_up(input.size[2] - reach, stride), part.last_column);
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
              .output = output.data};
  for (int64_t row = part.first_row; row < part.last_row; ++row) {
    strip.runs = find_runs(input, held_rows, output.size, row, runs.data(), weights.data());
    for (int64_t x = part.first_column; x < part.last_column; x += strip.repeats * kStripPixels) {
      const float** pointer = inputs.data();
      for (const Run run : std::span(runs).first(strip.runs)) {
        int64_t column = x * stride + run.first_column;
        for (int64_t index = 0; index < run_inputs; ++index, column += column_step) {
          const bool is_inside = static_cast<uint64_t>(column) < static_cast<uint64_t>(input.size[2]);
          *pointer++ = is_inside ? run.row + column * channels : zeros;
        }
      }
      strip.output_offset = ((row - part.first_row) * output.size[2] + x) * channels;
      strip.pixels = std::min(kStripPixels, part.last_column - x);
      strip.repeats = x * stride < window_.padding[2] ? 1 : std::max<int64_t>((interior_end - x) / kStripPixels, 1);
      kernel_.function(strip);
    }
  }
}

int64_t DepthwiseConvolution::find_runs(const Images& input, int64_t held_rows, const Extent& size, int64_t row,
                                        Run* runs, const float** weights) const {
  const int64_t image = row / (size[0] * size[1]);
  const int64_t first_z = row / size[1] % size[0] * window_.stride[0] - window_.padding[0];
  const int64_t first_y = row % size[1] * window_.stride[1] - window_.padding[1];
  const auto* all_weights = weights_.data<const float>();
  int64_t count = 0;
  for (int64_t tap_z = 0; tap_z < window_.kernel[0]; ++tap_z) {
    for (int64_t tap_y = 0; tap_y < window_.kernel[1]; ++tap_y) {
      const int64_t z = first_z + tap_z * window_.dilation[0];
      const int64_t y = first_y + tap_y * window_.dilation[1];
      if (z < 0 || z >= input.size[0] || y < 0 || y >= input.size[1]) continue;
      const int64_t place = ((image * input.size[0] + z) * input.size[1] + y) % held_rows;
      for (int64_t tap_x = 0; tap_x < window_.kernel[2]; tap_x += kernel_.taps) {
        const int64_t tap = (tap_z * window_.kernel[1] + tap_y) * window_.kernel[2] + tap_x;
        weights[count] = all_weights + tap * group_ * input.channels;
        runs[count++] = {input.data + place * input.size[2] * input.channels,
                         tap_x * window_.dilation[2] - window_.padding[2]};
      }
    }
  }
  return count;
}

}  // namespace modelrun::cpu::convolution
