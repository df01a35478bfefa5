#pragma once

#include "backends/gpu/kernels/epilogue.h"
#include "backends/gpu/kernels/walk.h"

namespace modelrun::gpu {

struct ConvolutionAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  /// The input position that one tap of an output position reads, or -1.
  MODELRUN_DEVICE int64_t source(int64_t position, int64_t tap, bool transposed) const {
    if (!transposed) {
      const int64_t place = position * stride - padding + tap * dilation;
      return place >= 0 && place < input ? place : -1;
    }
    const int64_t spread = position + padding - tap * dilation;
    return spread >= 0 && spread % stride == 0 && spread / stride < input ? spread / stride : -1;
  }
};

/// Any channels-last convolution, directly. A thread takes a quad of channels of one pixel. That suits depthwise
/// ones, which have little arithmetic, and serves for those that cuDNN refuses.
struct Convolve {
  int64_t count = 0;
  Array input;
  /// [taps, inputs of a group, output channels].
  Array weight;
  /// Depth, height and width.
  ConvolutionAxis axes[3];
  int64_t input_channels = 1;
  int64_t group_inputs = 1;
  int64_t group_outputs = 1;
  bool transposed = false;
  EpilogueOutput output;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const int64_t quads = divide_up(output.channels, kQuad);
    const int64_t pixel = index / quads;
    const int64_t channel = (index - pixel * quads) * kQuad;
    const int64_t row = pixel / axes[2].output;
    const int64_t plane = row / axes[1].output;
    const int64_t image = plane / axes[0].output;

    Quad<float> sums = Quad<float>::of(0);
    for (int64_t kz = 0; kz < axes[0].kernel; ++kz) {
      const int64_t z = axes[0].source(plane - image * axes[0].output, kz, transposed);
      for (int64_t ky = 0; z >= 0 && ky < axes[1].kernel; ++ky) {
        const int64_t y = axes[1].source(row - plane * axes[1].output, ky, transposed);
        const int64_t first_pixel = ((image * axes[0].input + z) * axes[1].input + y) * axes[2].input;
        const int64_t first_tap = (kz * axes[1].kernel + ky) * axes[2].kernel;
        for (int64_t kx = 0; y >= 0 && kx < axes[2].kernel; ++kx) {
          const int64_t x = axes[2].source(pixel - row * axes[2].output, kx, transposed);
          if (x >= 0) add_tap(sums, (first_pixel + x) * input_channels, first_tap + kx, channel);
        }
      }
    }
    output.finish(sums, pixel, channel);
  }

  MODELRUN_DEVICE void add_tap(Quad<float>& sums, int64_t source, int64_t tap, int64_t channel) const {
    const int width = quad_count(channel, output.channels);
    const bool is_depthwise = group_inputs == 1 && group_outputs == 1;
    for (int64_t inner = 0; inner < group_inputs; ++inner) {
      const Quad<float> weights =
          load_quad<float>(weight, (tap * group_inputs + inner) * output.channels + channel, width);
      const Quad<float> values =
          is_depthwise ? load_quad<float>(input, source + channel, width) : read_groups(source + inner, channel, width);
      MODELRUN_UNROLL
      for (int i = 0; i < kQuad; ++i) sums[i] = std::fma(values[i], weights[i], sums[i]);
    }
  }

  /// One input of the group of each channel.
  MODELRUN_DEVICE Quad<float> read_groups(int64_t source, int64_t channel, int width) const {
    Quad<float> values = Quad<float>::of(0);
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < width) values[i] = load<float>(input, source + (channel + i) / group_outputs * group_inputs);
    }
    return values;
  }
};

/// Writes each window of a channels-last input as a row of [taps, channels]. A thread takes a quad of channels.
struct Unfold {
  int64_t count = 0;
  /// Over quads, taps, columns, rows, and the planes of all images.
  Walk walk;
  Array input;
  Array out;
  ConvolutionAxis axes[3];
  int64_t channels = 1;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const Position at = walk.position(index);
    // A GPU divides 64-bit numbers in software.
    const auto columns = static_cast<uint32_t>(axes[2].kernel), rows = static_cast<uint32_t>(axes[1].kernel);
    const auto planes = static_cast<uint32_t>(axes[0].output);
    const uint32_t tap = at.along[1];
    const int64_t x = axes[2].source(at.along[2], tap % columns, false);
    const int64_t y = axes[1].source(at.along[3], tap / columns % rows, false);
    const int64_t z = axes[0].source(at.along[4] % planes, tap / columns / rows, false);
    const int64_t pixel = ((at.along[4] / planes * axes[0].input + z) * axes[1].input + y) * axes[2].input + x;
    const int64_t channel = int64_t{at.along[0]} * kQuad;
    const int width = quad_count(channel, channels);
    const Quad<float> values =
        x < 0 || y < 0 || z < 0 ? Quad<float>::of(0) : load_quad<float>(input, pixel * channels + channel, width);
    store_quad(out, static_cast<uint32_t>(index) / walk.sizes[0] * channels + channel, values, width);
  }
};

}  // namespace modelrun::gpu
