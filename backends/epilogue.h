#pragma once

#include <modelrun/tensor.h>

#include <cmath>

namespace modelrun {

/// Every activation that kernels apply, once: its formula in functions.h, and the operator that stands for it, whose
/// constant operands become `alpha` and `beta`. Each passes NaN through, as PyTorch's does.
#define MODELRUN_ACTIVATIONS(X)    \
  X(Clamp, "aten::hardtanh")       \
  X(LeakyRelu, "aten::leaky_relu") \
  X(Gelu, "aten::gelu")            \
  X(GeluTanh, "")                  \
  X(Silu, "aten::silu")            \
  X(Sigmoid, "aten::sigmoid")      \
  X(Tanh, "aten::tanh")            \
  X(HardSwish, "aten::hardswish")  \
  X(HardSigmoid, "aten::hardsigmoid")

/// A function of one element that a product or a convolution applies before it stores its result.
struct Activation {
#define MODELRUN_ENUMERATOR(Name, ...) Name,
  enum class Kind : uint8_t { None, MODELRUN_ACTIVATIONS(MODELRUN_ENUMERATOR) };
#undef MODELRUN_ENUMERATOR

  Kind kind = Kind::None;
  /// As the bounds of a clamp, the defaults change nothing.
  float alpha = -INFINITY;
  float beta = INFINITY;

  explicit operator bool() const { return kind != Kind::None; }
  bool operator==(const Activation&) const = default;
};

inline constexpr Activation kRelu{Activation::Kind::Clamp, 0};

/// What follows a product or a convolution: activation(result + bias + residual). Each part may be absent.
/// An Array is a tensor, or what a device's kernels have in its place.
template <class Array>
struct EpilogueOf {
  /// Contiguous, with one value for each output channel.
  Array bias{};
  /// With the output's sizes, strides and dtype. Unless it is added last, it may be the output itself.
  Array residual{};
  Activation activation;
  /// Makes it activation(result + bias) + residual.
  bool residual_last = false;

  template <class Convert>
  auto map(const Convert& convert) const {
    return EpilogueOf<std::decay_t<decltype(convert(bias))>>{convert(bias), convert(residual), activation,
                                                             residual_last};
  }
};

using Epilogue = EpilogueOf<Tensor>;

}  // namespace modelrun
