#include "ops/fused/activated.h"

#include "core/dispatch/builtin.h"

namespace modelrun {

Tensor activated(const Tensor& input, const Activation& activation) {
  using enum Activation::Kind;
  switch (activation.kind) {
    case None:
      break;
    case Relu:
      return op<"aten::relu">(input);
    case Clamp:
      return op<"aten::clamp">(input, double{activation.alpha}, double{activation.beta});
    case LeakyRelu:
      return op<"aten::leaky_relu">(input, double{activation.alpha});
    case Gelu:
      return op<"aten::gelu">(input);
    case GeluTanh:
      return op<"aten::gelu">(input, "tanh");
    case Silu:
      return op<"aten::silu">(input);
    case Sigmoid:
      return op<"aten::sigmoid">(input);
    case Tanh:
      return op<"aten::tanh">(input);
    case Hardswish:
      return op<"aten::hardswish">(input);
    case Hardsigmoid:
      return op<"aten::hardsigmoid">(input);
  }
  return input;
}

}  // namespace modelrun
