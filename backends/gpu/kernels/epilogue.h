#pragma once

#include "backends/epilogue.h"
#include "backends/gpu/kernels/elements.h"
#include "backends/scalar_formulas.h"

namespace modelrun::gpu {

/// An Epilogue, and the dense [rows, channels] that it stores to.
struct EpilogueOutput {
  Array out;
  EpilogueOf<Array> epilogue;
  int64_t channels = 1;

  /// Stores the results for a quad of channels.
  MODELRUN_DEVICE void finish(Quad<float> values, int64_t row, int64_t channel) const {
    const int width = quad_count(channel, channels);
    const int64_t index = row * channels + channel;
    const auto& [bias, residual, activation, residual_last] = epilogue;
    const bool has_residual = residual.data != nullptr;
    const Quad<float> addend = has_residual ? load_quad<float>(residual, index, width) : Quad<float>::of(0);
    if (bias.data != nullptr) add(values, load_quad<float>(bias, channel, width));
    if (has_residual && !residual_last) add(values, addend);
    activate(values);
    if (has_residual && residual_last) add(values, addend);
    store_quad(out, index, values, width);
  }

  static MODELRUN_DEVICE void add(Quad<float>& values, const Quad<float>& more) {
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) values[i] += more[i];
  }

  template <class Formula>
  MODELRUN_DEVICE void apply(Quad<float>& values) const {
    const Activation& activation = epilogue.activation;
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) values[i] = Formula::of(values[i], activation.alpha, activation.beta);
  }

  MODELRUN_DEVICE void activate(Quad<float>& values) const {
#define MODELRUN_APPLY(Name, ...) \
  if (epilogue.activation.kind == Activation::Kind::Name) apply<scalar::formula::Name>(values);
    MODELRUN_ACTIVATIONS(MODELRUN_APPLY)
#undef MODELRUN_APPLY
  }
};

/// Whatever part of an epilogue a library left undone. A thread takes a quad of channels.
struct ApplyEpilogue {
  int64_t count = 0;
  /// Laid out as the output, which it may be.
  Array input;
  EpilogueOutput output;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    const int64_t quads = divide_up(output.channels, kQuad);
    const int64_t row = index / quads;
    const int64_t channel = (index - row * quads) * kQuad;
    const int width = quad_count(channel, output.channels);
    output.finish(load_quad<float>(input, row * output.channels + channel, width), row, channel);
  }
};

}  // namespace modelrun::gpu
