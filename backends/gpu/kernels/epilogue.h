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
    const auto read = [&](Array array, int64_t place) {
      return array.data != nullptr ? load_quad<float>(array, place, width) : Quad<float>::of(0);
    };
    store_quad(out, index, finished(values, read(epilogue.bias, channel), read(epilogue.residual, index)), width);
  }

  /// An operand that the epilogue lacks is not looked at.
  MODELRUN_DEVICE Quad<float> finished(Quad<float> values, const Quad<float>& bias, const Quad<float>& addend) const {
    const bool has_residual = epilogue.residual.data != nullptr;
    if (epilogue.bias.data != nullptr) add(values, bias);
    if (has_residual && !epilogue.residual_last) add(values, addend);
    activate(values);
    if (has_residual && epilogue.residual_last) add(values, addend);
    return values;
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

/// Whatever part of an epilogue a library left undone. A thread takes a quad of channels, or two.
struct ApplyEpilogue {
  struct alignas(16) HalfPair {
    Quad<uint16_t> quads[2];
  };

  int64_t count = 0;
  int64_t row_threads = 1;
  /// Whether every array is of one half type, and has rows that are made of aligned HalfPairs.
  bool is_paired = false;
  /// Laid out as the output, which it may be.
  Array input;
  EpilogueOutput output;

  MODELRUN_DEVICE void operator()(int64_t index) const {
    // A GPU divides 64-bit numbers in software.
    const int64_t row =
        count <= UINT32_MAX ? static_cast<uint32_t>(index) / static_cast<uint32_t>(row_threads) : index / row_threads;
    const int64_t place = index - row * row_threads;
    if (is_paired) return finish_pair(index, place);
    const int width = quad_count(place * kQuad, output.channels);
    output.finish(load_quad<float>(input, row * output.channels + place * kQuad, width), row, place * kQuad);
  }

  MODELRUN_DEVICE void finish_pair(int64_t index, int64_t place) const {
    const auto read = [](Array array, int64_t pair) {
      return array.data != nullptr ? *array.as<HalfPair>(pair) : HalfPair();
    };
    HalfPair values = read(input, index);
    const HalfPair bias = read(output.epilogue.bias, place);
    const HalfPair addend = read(output.epilogue.residual, index);
    const DType dtype = input.dtype;
    MODELRUN_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Quad<float> results = output.finished(widen_quad(values.quads[i], dtype), widen_quad(bias.quads[i], dtype),
                                                  widen_quad(addend.quads[i], dtype));
      values.quads[i] = round_quad(results, dtype);
    }
    *output.out.as<HalfPair>(index) = values;
  }
};

}  // namespace modelrun::gpu
