#pragma once

#include "backends/gpu/kernels/elements.h"
#include "backends/pooling.h"

// Pooling and resizing of [planes, depth, height, width, channels]. A thread takes a quad of channels of one pixel.

namespace modelrun::gpu {

/// Where a thread's output is, and where its plane of the input starts.
struct OutputQuad {
  int64_t along[3];
  int64_t source;
  int64_t target;
  int width;

  template <class Axes>
  MODELRUN_DEVICE OutputQuad(int64_t index, const Axes& axes, int64_t channels) {
    const int64_t quads = divide_up(channels, kQuad);
    int64_t rest = index / quads;
    const int64_t channel = (index - rest * quads) * kQuad;
    target = rest * channels + channel;
    width = quad_count(channel, channels);
    MODELRUN_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t outer = rest / axes[axis].output;
      along[axis] = rest - outer * axes[axis].output;
      rest = outer;
    }
    source = rest * axes[0].input * axes[1].input * axes[2].input * channels + channel;
  }
};

template <class V>
struct Pool {
  int64_t count = 0;
  Array input;
  Array out;
  /// May be absent.
  Array indices;
  PoolAxes axes;
  int64_t channels = 1;
  bool averages = false;
  PoolDivisor divisor;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    using Limits = std::numeric_limits<V>;
    const OutputQuad at(index, axes, channels);
    const PoolBox box{axes, {axes[0].window(at.along[0]), axes[1].window(at.along[1]), axes[2].window(at.along[2])}};
    Quad<V> results = Quad<V>::of(averages ? V(0) : (Limits::has_infinity ? -Limits::infinity() : Limits::lowest()));
    Quad<int64_t> winners = Quad<int64_t>::of(box.position(0, 0, 0));
    box.for_each_position([&](int64_t position) {
      const Quad<V> values = load_quad<V>(input, at.source + position * channels, at.width);
      MODELRUN_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        if (averages) {
          results[i] += values[i];
        } else if (values[i] > results[i] || values[i] != values[i]) {  // NOLINT(misc-redundant-expression)
          results[i] = values[i];
          winners[i] = position;
        }
      }
    });
    if (const auto share = static_cast<V>(averages ? box.divisor(divisor) : 0); share != 0) {
      MODELRUN_UNROLL
      for (int i = 0; i < kQuad; ++i) results[i] /= share;
    }
    store_quad(out, at.target, results, at.width);
    if (indices.data != nullptr) store_quad(indices, at.target, winners, at.width);
  }
};

template <class V>
struct Resize {
  int64_t count = 0;
  Array input;
  Array out;
  ResizeAxes axes;
  int64_t channels = 1;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const OutputQuad at(index, axes, channels);
    const ResizeTaps<V> deep = taps_of(axes[0], at.along[0]);
    const ResizeTaps<V> high = taps_of(axes[1], at.along[1]);
    const ResizeTaps<V> wide = taps_of(axes[2], at.along[2]);
    // Adding to -0 changes no number, so a nearest filter copies exactly.
    Quad<V> sums = Quad<V>::of(-V(0));
    for (int64_t z = 0; z < deep.count(); ++z) {
      for (int64_t y = 0; y < high.count(); ++y) {
        const int64_t row = place(deep, z, 0) * axes[1].input + place(high, y, 1);
        const V row_weight = weight_of(deep, z) * weight_of(high, y);
        for (int64_t x = 0; x < wide.count(); ++x) {
          const int64_t position = row * axes[2].input + place(wide, x, 2);
          const Quad<V> values = load_quad<V>(input, at.source + position * channels, at.width);
          const V weight = row_weight * weight_of(wide, x);
          MODELRUN_UNROLL
          for (int i = 0; i < kQuad; ++i) sums[i] += weight * values[i];
        }
      }
    }
    store_quad(out, at.target, sums, at.width);
  }

  static MODELRUN_DEVICE_COLD ResizeTaps<V> taps_of(ResizeAxis axis, int64_t position) { return {axis, position}; }
  static MODELRUN_DEVICE_COLD V weight_of(ResizeTaps<V> taps, int64_t tap) { return taps.weight(tap); }

  MODELRUN_DEVICE int64_t place(const ResizeTaps<V>& taps, int64_t tap, int axis) const {
    const int64_t position = taps.first() + tap;
    return position < 0 ? 0 : (position < axes[axis].input ? position : axes[axis].input - 1);
  }
};

}  // namespace modelrun::gpu
