#include "backends/cpu/convolution/phase.h"

namespace modelrun::cpu::convolution {

/// Output o takes input (o + padding - tap * dilation) / stride through each tap for which that divides evenly.
void for_each_transposed_tap(const Window& window, const Extent& first,
                             FunctionRef<void(int64_t, const Extent&)> visit) {
  for_each_index(window.kernel, [&](const Extent& tap) {
    Extent position;
    for (size_t axis = 0; axis < 3; ++axis) {
      const int64_t distance = first[axis] + window.padding[axis] - tap[axis] * window.dilation[axis];
      if (distance % window.stride[axis] != 0) return;
      position[axis] = distance / window.stride[axis];
    }
    visit(flat_index(tap, window.kernel), position);
  });
}

void Phase::add_tap(int64_t number, const Extent& position) {
  tap_positions.push_back(position);
  tap_offsets.push_back(flat_index(position, input.size) * input.channels);
  weight_rows.push_back(number * depth);
  for (size_t axis = 0; axis < 3; ++axis) {
    lowest[axis] = std::min(lowest[axis], position[axis]);
    highest[axis] = std::max(highest[axis], position[axis]);
  }
}

Phase Phase::forward(const Window& window, int64_t group_inputs, const Images& input, const Images& output) {
  Phase phase{
      .input = input, .output = output, .size = output.size, .input_step = window.stride, .depth = group_inputs};
  Extent taps = window.kernel;
  // The taps of a row are one run of memory when none of them can fall outside the image.
  if (phase.depth == input.channels && window.dilation[2] == 1 && window.padding[2] == 0 &&
      (phase.size[2] - 1) * window.stride[2] + taps[2] <= input.size[2]) {
    phase.depth *= std::exchange(taps[2], 1);
  }
  for_each_index(taps, [&](const Extent& tap) {
    Extent position;
    for (size_t axis = 0; axis < 3; ++axis) position[axis] = tap[axis] * window.dilation[axis] - window.padding[axis];
    phase.add_tap(flat_index(tap, taps), position);
  });
  return phase;
}

Phase Phase::transposed(const Window& window, int64_t group_inputs, const Images& input, const Images& output,
                        const Extent& first) {
  Phase phase{.input = input,
              .output = output,
              .index = flat_index(first, window.stride),
              .first_output = first,
              .output_step = window.stride,
              .depth = group_inputs};
  for (size_t axis = 0; axis < 3; ++axis)
    phase.size[axis] = divide_up(output.size[axis] - first[axis], window.stride[axis]);
  for_each_transposed_tap(window, first,
                          [&](int64_t number, const Extent& position) { phase.add_tap(number, position); });
  return phase;
}

}  // namespace modelrun::cpu::convolution
