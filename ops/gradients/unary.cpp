// Gradients of the mathematical functions of one tensor, and of the activations.

#include <numbers>

#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

/// A function whose derivative `slope` gives from its argument. Its other parameters are in `b`.
void from_input(std::initializer_list<std::string_view> names, Tensor (*slope)(const Tensor& x, Backward& b)) {
  define(names, [slope](Backward& b) { b.set(0, b.grad() * slope(b.tensor(0), b)); });
}

/// The same from its result, so that the argument may have been overwritten, as in PyTorch.
void from_result(std::initializer_list<std::string_view> names, Tensor (*slope)(const Tensor& y)) {
  define(names, [slope](Backward& b) { b.set(0, b.grad() * slope(b.result())); });
}

Tensor above(const Tensor& x, const Value& bound) { return aten("gt.Scalar", {x, bound}); }

Tensor between(const Tensor& x, const Value& low, const Value& high) {
  return aten("logical_and", {above(x, low), aten("lt.Scalar", {x, high})});
}

Tensor choose(const Tensor& condition, const Tensor& chosen, const Tensor& otherwise) {
  return aten("where.self", {condition, chosen, otherwise});
}

Tensor sigmoid(const Tensor& x) { return aten("sigmoid", {x}); }

Tensor erf_slope(const Tensor& x) { return aten("exp", {-x * x}) * (2 * std::numbers::inv_sqrtpi); }

Tensor elu_slope(const Tensor& x, double alpha, double scale, double input_scale) {
  return choose(above(x, 0), ones_like(x), aten("exp", {x * input_scale}) * (alpha * input_scale)) * scale;
}

Tensor gelu_slope(const Tensor& x, Backward& b) {
  if (b[1].to_string() != "tanh") {
    const Tensor scaled = x / std::numbers::sqrt2;
    return (1 + aten("erf", {scaled}) + scaled * erf_slope(scaled)) / 2;
  }
  constexpr double kCubic = 0.044715;
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor t = aten("tanh", {(x + x * x * x * kCubic) * kScale});
  return (1 + t + x * (1 - t * t) * (1 + x * x * (3 * kCubic)) * kScale) / 2;
}

void define_functions() {
  using T = const Tensor&;
  define({"neg", "negative"}, [](Backward& b) { b.set(0, -b.grad()); });
  define({"frac"}, [](Backward& b) { b.set(0, b.grad()); });
  define({"deg2rad"}, [](Backward& b) { b.set(0, b.grad() * (std::numbers::pi / 180)); });
  define({"rad2deg"}, [](Backward& b) { b.set(0, b.grad() * (180 / std::numbers::pi)); });
  define({"floor", "ceil", "round", "trunc", "fix", "sign", "sgn"},
         [](Backward& b) { b.set(0, zeros_like(b.grad())); });
  define({"nan_to_num"}, [](Backward& b) { b.set(0, masked(b.grad(), aten("isfinite", {b[0]}))); });
  from_result({"exp"}, [](T y) { return y; });
  from_result({"exp2"}, [](T y) { return y * std::numbers::ln2; });
  from_result({"expm1", "special_expm1"}, [](T y) { return y + 1; });
  from_result({"sqrt"}, [](T y) { return 0.5 / y; });
  from_result({"rsqrt"}, [](T y) { return y * y * y * -0.5; });
  from_result({"reciprocal"}, [](T y) { return -y * y; });
  from_result({"tan"}, [](T y) { return 1 + y * y; });
  from_result({"tanh"}, [](T y) { return 1 - y * y; });
  from_result({"sigmoid", "special_expit"}, [](T y) { return y * (1 - y); });
  from_input({"abs", "absolute"}, [](T x, Backward&) { return aten("sign", {x}); });
  from_input({"square"}, [](T x, Backward&) { return x * 2; });
  from_input({"log"}, [](T x, Backward&) { return 1 / x; });
  from_input({"log2"}, [](T x, Backward&) { return std::numbers::log2e / x; });
  from_input({"log10"}, [](T x, Backward&) { return std::numbers::log10e / x; });
  from_input({"log1p", "special_log1p"}, [](T x, Backward&) { return 1 / (x + 1); });
  from_input({"sin"}, [](T x, Backward&) { return aten("cos", {x}); });
  from_input({"cos"}, [](T x, Backward&) { return -aten("sin", {x}); });
  from_input({"sinh"}, [](T x, Backward&) { return aten("cosh", {x}); });
  from_input({"cosh"}, [](T x, Backward&) { return aten("sinh", {x}); });
  from_input({"asin", "arcsin"}, [](T x, Backward&) { return aten("rsqrt", {1 - x * x}); });
  from_input({"acos", "arccos"}, [](T x, Backward&) { return -aten("rsqrt", {1 - x * x}); });
  from_input({"atan", "arctan"}, [](T x, Backward&) { return 1 / (1 + x * x); });
  from_input({"asinh", "arcsinh"}, [](T x, Backward&) { return aten("rsqrt", {x * x + 1}); });
  from_input({"acosh", "arccosh"}, [](T x, Backward&) { return aten("rsqrt", {x * x - 1}); });
  from_input({"atanh", "arctanh"}, [](T x, Backward&) { return 1 / (1 - x * x); });
  from_input({"erf", "special_erf"}, [](T x, Backward&) { return erf_slope(x); });
  from_input({"erfc", "special_erfc"}, [](T x, Backward&) { return -erf_slope(x); });
  from_input({"lgamma"}, [](T x, Backward&) { return aten("digamma", {x}); });
  from_input({"sinc", "special_sinc"}, [](T x, Backward&) {
    return masked((aten("cos", {x * std::numbers::pi}) - aten("sinc", {x})) / x, aten("ne.Scalar", {x, 0}));
  });
}

void define_activations() {
  using T = const Tensor&;
  const auto passes_above = [](Backward& b, const Tensor& x, const Value& bound) {
    b.set(0, aten("masked_fill.Scalar", {b.grad(), aten("le.Scalar", {x, bound}), 0}));
  };
  define({"relu"}, [=](Backward& b) { passes_above(b, b.result(), 0); });
  define({"threshold"}, [=](Backward& b) { passes_above(b, b.tensor(0), b[1]); });
  define({"relu6"}, [](Backward& b) { b.set(0, masked(b.grad(), between(b.tensor(0), 0, 6))); });
  define({"hardtanh"}, [](Backward& b) { b.set(0, masked(b.grad(), between(b.tensor(0), b[1], b[2]))); });
  define({"hardsigmoid"}, [](Backward& b) { b.set(0, masked(b.grad() / 6, between(b.tensor(0), -3, 3))); });
  define({"hardshrink", "softshrink"},
         [](Backward& b) { b.set(0, masked(b.grad(), above(aten("abs", {b[0]}), b[1]))); });
  define({"prelu"}, by_parts([](Arguments a) -> Value {
           const Tensor& x = a[0].to_tensor();
           Shape per_channel = Shape::filled(x.dim(), 1);
           if (x.dim() > 1) per_channel[1] = -1;
           return choose(above(x, 0), x, x * a[1].to_tensor().reshape(per_channel));
         }));
  define({"glu"}, by_parts([](Arguments a) -> Value {
           const Value halves = call_op("aten::chunk", {a[0], 2, a[1]});
           return halves.items()[0].to_tensor() * sigmoid(halves.items()[1].to_tensor());
         }));
  from_input({"leaky_relu"},
             [](T x, Backward& b) { return choose(above(x, 0), ones_like(x), ones_like(x) * b[1].to_scalar()); });
  from_input({"hardswish"},
             [](T x, Backward&) { return choose(between(x, -3, 3), x / 3 + 0.5, above(x, 0).to(x.dtype())); });
  from_input({"elu"},
             [](T x, Backward& b) { return elu_slope(x, b[1].to_double(), b[2].to_double(), b[3].to_double()); });
  from_input({"celu"}, [](T x, Backward& b) { return elu_slope(x, b[1].to_double(), 1, 1 / b[1].to_double()); });
  from_input({"selu"}, [](T x, Backward&) { return elu_slope(x, 1.6732632423543772, 1.0507009873554805, 1); });
  from_input({"gelu"}, gelu_slope);
  from_input({"log_sigmoid"}, [](T x, Backward&) { return sigmoid(-x); });
  from_input({"silu"}, [](T x, Backward&) { return sigmoid(x) * (1 + x * sigmoid(-x)); });
  from_input({"softplus"}, [](T x, Backward& b) {
    const Tensor scaled = x * b[1].to_scalar();
    return choose(above(scaled, b[2]), ones_like(x), sigmoid(scaled));
  });
  from_input({"mish"}, [](T x, Backward&) {
    const Tensor t = aten("tanh", {aten("softplus", {x})});
    return t + x * sigmoid(x) * (1 - t * t);
  });
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_functions();
  define_activations();
}

}  // namespace modelrun::autograd
