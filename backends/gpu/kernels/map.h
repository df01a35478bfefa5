#pragma once

#include "backends/elementwise.h"
#include "backends/gpu/kernels/fault.h"
#include "backends/gpu/kernels/walk.h"
#include "backends/scalar_formulas.h"

namespace modelrun::gpu {

/// A GPU keeps an array in registers only if it is never indexed by a variable, so a program has few of them.
inline constexpr int kMapRegisters = 4;

/// A Step whose result has a register. A source is an input, or kMaxProgramInputs plus a register.
struct MapStep {
  Math function = Math::Add;
  uint8_t arity = 0;
  uint8_t sources[kMaxArity] = {};
  uint8_t target = 0;
};

template <class V>
MODELRUN_DEVICE_COLD V apply_any(Math function, V a, V b, V c, V d) {
  constexpr Domain kDomain = std::is_integral_v<V> ? kInteger : kReal;
  switch (function) {
#define MODELRUN_CASE(Name, arity, domain, ...)                                                        \
  case Math::Name:                                                                                     \
    if constexpr (((domain) & kDomain) != 0) return scalar::formula::Name::template of<V>(a, b, c, d); \
    break;
    MODELRUN_FUNCTIONS(MODELRUN_CASE)
#undef MODELRUN_CASE
  }
  return a;
}

/// Runs an elementwise program. A thread takes a quad of the innermost dimension, which the walk counts in quads.
template <class V>
struct Map {
  int64_t count = 0;
  Walk walk;
  int64_t row_length = 0;
  Fault fault;
  Strided out;
  /// With none, the result is the first input.
  int step_count = 0;
  MapStep steps[kMaxProgramSteps];
  /// An absent input stands for its number.
  Strided inputs[kMaxProgramInputs];
  V numbers[kMaxProgramInputs] = {};

  MODELRUN_DEVICE void operator()(int64_t index) const {
    Position at = walk.position(index);
    at.along[0] *= kQuad;
    const int width = quad_count(at.along[0], row_length);
    const bool halts = fault.halts();

    Quad<V> result = step_count == 0 ? read_input(0, at, width) : Quad<V>::of(0);
    Quad<V> registers[kMapRegisters] = {};
    MODELRUN_NO_UNROLL
    for (int number = 0; number < step_count; ++number) {
      const MapStep& step = steps[number];
      Quad<V> operands[kMaxArity] = {};
      MODELRUN_UNROLL
      for (int k = 0; k < static_cast<int>(kMaxArity); ++k) {
        if (k >= step.arity) break;
        const int source = step.sources[k] - static_cast<int>(kMaxProgramInputs);
        if (source < 0) operands[k] = read_input(step.sources[k], at, width);
        MODELRUN_UNROLL
        for (int r = 0; r < kMapRegisters; ++r) assign_if(source == r, operands[k], registers[r]);
      }
      result = apply(step.function, operands);
      MODELRUN_UNROLL
      for (int r = 0; r < kMapRegisters; ++r) assign_if(step.target == r, registers[r], result);
    }
    if (!halts) store_quad(out.array, out.offset(at), result, width, out.strides[0]);
  }

  /// The compiler would merge a series of branches into one access at a variable place, and so into local memory.
  static MODELRUN_DEVICE void assign_if(bool condition, Quad<V>& target, Quad<V> source) {
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      const V kept = target[i];
      const V offered = source[i];
      target[i] = condition ? offered : kept;
    }
  }

  MODELRUN_DEVICE Quad<V> read_input(int number, const Position& at, int width) const {
    const Strided& input = inputs[number];
    if (input.array.data == nullptr) return Quad<V>::of(numbers[number]);
    return load_quad<V>(input.array, input.offset(at), width, input.strides[0]);
  }

  template <class Formula>
  static MODELRUN_DEVICE Quad<V> apply_inline(const Quad<V> (&x)[kMaxArity]) {
    Quad<V> result;
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) result[i] = Formula::template of<V>(x[0][i], x[1][i], x[2][i], x[3][i]);
    return result;
  }

  /// The functions that cost less than a call would are inline.
  static MODELRUN_DEVICE Quad<V> apply(Math function, const Quad<V> (&x)[kMaxArity]) {
    if constexpr (std::is_same_v<V, float>) {
      if (function == Math::Add) return apply_inline<scalar::formula::Add>(x);
      if (function == Math::Multiply) return apply_inline<scalar::formula::Multiply>(x);
      if (function == Math::Subtract) return apply_inline<scalar::formula::Subtract>(x);
      if (function == Math::MultiplyAdd) return apply_inline<scalar::formula::MultiplyAdd>(x);
      if (function == Math::Relu) return apply_inline<scalar::formula::Relu>(x);
      if (function == Math::Clamp) return apply_inline<scalar::formula::Clamp>(x);
      if (function == Math::Select) return apply_inline<scalar::formula::Select>(x);
    }
    Quad<V> result;
    MODELRUN_UNROLL
    for (int i = 0; i < kQuad; ++i) result[i] = apply_any<V>(function, x[0][i], x[1][i], x[2][i], x[3][i]);
    return result;
  }
};

}  // namespace modelrun::gpu
