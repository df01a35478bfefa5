#pragma once

#include "backends/cpu/simd/epilogue.h"

namespace modelrun::cpu::convolution {

inline constexpr int64_t kStripPixels = 8;

/// The innermost loop of a depthwise convolution: neighbouring outputs of one row, with channels across each vector.
/// The taps come in runs that share the inputs that they load.
struct Strip {
  int64_t pixels;
  int64_t channels;
  /// Channels that read each other. It divides the lanes.
  int64_t group;
  /// At least a vector apart.
  int64_t first_channel;
  int64_t last_channel;
  int64_t runs;
  /// For each run, its first [tap][input of the group][channel], and the pixels that it slides over.
  const float* const* weights;
  const float* const* inputs;
  /// How many whole strips follow each other, and how far apart their inputs lie.
  int64_t repeats;
  int64_t input_advance;
  SplitEpilogue epilogue;
  float* output;
  /// Where the first pixel lies in the output, and in the residual.
  int64_t output_offset;
  /// How far apart the pixels lie there.
  int64_t output_step;
};

struct StripKernel {
  void (*function)(const Strip&);
  /// Taps in a run.
  int64_t taps;
  /// How far apart in a run's inputs neighbouring outputs start.
  int64_t step;

  constexpr int64_t inputs() const { return (kStripPixels - 1) * step + taps; }
};

/// For a window of this width, stride and dilation along the rows, and groups of so many channels.
StripKernel strip_kernel(int64_t width, int64_t stride, int64_t dilation, int64_t group);

}  // namespace modelrun::cpu::convolution
