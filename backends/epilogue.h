#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// A function of one element that a product or a convolution applies before it stores its result.
/// Each passes NaN through, as PyTorch's does.
struct Activation {
  enum class Kind : uint8_t {
    None,
    Relu,
    Clamp,      ///< Between `alpha` and `beta`: hardtanh and relu6.
    LeakyRelu,  ///< With slope `alpha`.
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Tanh,
    Hardswish,
    Hardsigmoid,
  };

  Kind kind = Kind::None;
  float alpha = 0;
  float beta = 0;

  explicit operator bool() const { return kind != Kind::None; }
  bool operator==(const Activation&) const = default;
};

/// What follows a product or a convolution: activation(result + bias + residual). Each part may be absent.
struct Epilogue {
  /// Contiguous, with one value for each output channel.
  Tensor bias;
  /// With the output's sizes, strides and dtype. It may be the output itself.
  Tensor residual;
  Activation activation;
  /// Makes it activation(result + bias) + residual.
  bool residual_last = false;
};

}  // namespace modelrun
