// Gradients of the mathematical functions of one tensor, and of the activations.

#include <numbers>

#include "ops/gradients/pointwise.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

using P = const Point&;
using std::numbers::pi;

constexpr double kErfScale = 2 * std::numbers::inv_sqrtpi;
constexpr double kNormalScale = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

void from_input(Names names, Slope slope) { define_pointwise(names, kSavesArguments, slope); }

/// As in PyTorch, the argument of such a function may be overwritten.
void from_result(Names names, Slope slope) { define_pointwise(names, kSavesResults, slope); }

Lazy exp(const Lazy& x) { return lazy<"aten::exp">(x); }
Lazy rsqrt(const Lazy& x) { return lazy<"aten::rsqrt">(x); }
Lazy sigmoid(const Lazy& x) { return lazy<"aten::sigmoid">(x); }
Lazy squared(const Lazy& x) { return x * x; }

Lazy only_between(const Lazy& low, const Lazy& x, const Lazy& high, const Lazy& gradient) {
  return except_where(is_at_least(low, x), except_where(is_at_least(x, high), gradient));
}

Lazy elu(P p, const Lazy& alpha, const Lazy& scale, const Lazy& input_scale) {
  // The exponent is capped so that the branch not taken has a finite derivative.
  const Lazy below = exp(lazy<"aten::clamp_max">(p[0], 0.0) * input_scale) * (alpha * input_scale);
  return p.g * choose(is_above(p[0], 0.0), 1.0, below) * scale;
}

Lazy gelu(P p) {
  const Lazy x = p[0];
  if (p[1].value().to_string() != "tanh") {
    const Lazy area = lazy<"aten::erf">(x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5;
    return p.g * (area + x * exp(x * x * -0.5) * kNormalScale);
  }
  constexpr double kCubic = 0.044715;
  constexpr double kScale = 2 * kNormalScale;
  const Lazy square = x * x;
  const Lazy t = lazy<"aten::tanh">(x * (square * (kCubic * kScale) + kScale));
  return p.g * ((t + 1.0 + x * (1.0 - t * t) * (square * (3 * kCubic * kScale) + kScale)) * 0.5);
}

Lazy logit(P p) {
  const Lazy gradient = p.g / (p[0] * (1.0 - p[0]));
  const bool clamps = !p[1].is_none() && p[1].value().to_double() >= 0;
  const Lazy low = clamps ? p[1] : Lazy(0.0);
  const Lazy otherwise = clamps ? 0.0 : std::numeric_limits<double>::quiet_NaN();
  return choose(is_at_least(p[0], low), choose(is_at_least(1.0 - low, p[0]), gradient, otherwise), otherwise);
}

/// The slope of the modified Bessel function of order 1, from that of order 0 and its own value. Either may be scaled.
Lazy bessel_slope(P p, const Lazy& order_zero, const Lazy& decay) {
  const Lazy is_zero = is_equal(p[0], 0.0);
  return p.g * choose(is_zero, 0.5, order_zero - p.result() * (decay + 1.0 / choose(is_zero, 1.0, p[0])));
}

void define_elementary() {
  define_pointwise({"neg", "negative"}, kSavesNothing, [](P p) { return -p.g; });
  define_pointwise({"frac"}, kSavesNothing, [](P p) { return p.g; });
  define_pointwise({"deg2rad"}, kSavesNothing, [](P p) { return p.g * (pi / 180); });
  define_pointwise({"rad2deg"}, kSavesNothing, [](P p) { return p.g * (180 / pi); });
  define_pointwise({"floor", "ceil", "round", "special_round", "trunc", "fix", "sign"}, kSavesNothing, zero_slope);
  from_input({"nan_to_num"}, [](P p) { return only_where(lazy<"aten::isfinite">(p[0]), p.g); });
  from_result({"exp"}, [](P p) { return p.g * p.result(); });
  from_result({"exp2", "special_exp2"}, [](P p) { return p.g * p.result() * std::numbers::ln2; });
  from_result({"expm1", "special_expm1"}, [](P p) { return p.g * (p.result() + 1.0); });
  from_result({"sqrt"}, [](P p) { return p.g / (p.result() * 2.0); });
  from_result({"rsqrt"}, [](P p) { return p.g * (squared(p.result()) * p.result() * -0.5); });
  from_result({"reciprocal"}, [](P p) { return -p.g * squared(p.result()); });
  from_result({"tan"}, [](P p) { return p.g * (squared(p.result()) + 1.0); });
  from_result({"tanh"}, [](P p) { return p.g * (1.0 - squared(p.result())); });
  from_result({"sigmoid", "special_expit"}, [](P p) { return p.g * (1.0 - p.result()) * p.result(); });
  from_input({"square"}, [](P p) { return p.g * (p[0] * 2.0); });
  from_input({"log"}, [](P p) { return p.g / p[0]; });
  from_input({"log2"}, [](P p) { return p.g / (p[0] * std::numbers::ln2); });
  from_input({"log10"}, [](P p) { return p.g / (p[0] * std::numbers::ln10); });
  from_input({"log1p", "special_log1p"}, [](P p) { return p.g / (p[0] + 1.0); });
  from_input({"sin"}, [](P p) { return p.g * lazy<"aten::cos">(p[0]); });
  from_input({"cos"}, [](P p) { return p.g * -lazy<"aten::sin">(p[0]); });
  from_input({"sinh"}, [](P p) { return p.g * lazy<"aten::cosh">(p[0]); });
  from_input({"cosh"}, [](P p) { return p.g * lazy<"aten::sinh">(p[0]); });
  from_input({"asin", "arcsin"}, [](P p) { return p.g * rsqrt(1.0 - squared(p[0])); });
  from_input({"acos", "arccos"}, [](P p) { return p.g * -rsqrt(1.0 - squared(p[0])); });
  from_input({"atan", "arctan"}, [](P p) { return p.g / (squared(p[0]) + 1.0); });
  from_input({"asinh", "arcsinh"}, [](P p) { return p.g * rsqrt(squared(p[0]) + 1.0); });
  from_input({"acosh", "arccosh"}, [](P p) {
    return p.g * (is_complex(p.g.dtype()) ? rsqrt(p[0] + 1.0) * rsqrt(p[0] - 1.0) : rsqrt(squared(p[0]) - 1.0));
  });
  from_input({"atanh", "arctanh"}, [](P p) { return p.g / (1.0 - squared(p[0])); });
  from_input({"logit", "special_logit"}, logit);
  from_input({"sinc", "special_sinc"}, [](P p) {
    const Lazy is_zero = is_equal(p[0], 0.0);
    const Lazy x = choose(is_zero, 1.0, p[0]);
    // At 0 the slope is 0, and is written so that its own slope is right.
    return p.g * choose(is_zero, p[0] * (-pi * pi / 3), (lazy<"aten::cos">(x * pi) - lazy<"aten::sinc">(x)) / x);
  });
  define({"frexp"}, kSavesResults,
         [](Backward& b) { b.set(0, b.grad() / aten("exp2", {b.result(1).to(b.grad().dtype())})); });
}

void define_special() {
  from_input({"erf", "special_erf"}, [](P p) { return p.g * (exp(-squared(p[0])) * kErfScale); });
  from_input({"erfc", "special_erfc"}, [](P p) { return p.g * (exp(-squared(p[0])) * -kErfScale); });
  from_result({"erfinv", "special_erfinv"}, [](P p) { return p.g * (exp(squared(p.result())) / kErfScale); });
  define_pointwise({"special_erfcx"}, kSavesEverything,
                   [](P p) { return p.g * (p[0] * p.result() * 2.0 - kErfScale); });
  from_input({"special_ndtr"}, [](P p) { return p.g * (exp(squared(p[0]) * -0.5) * kNormalScale); });
  from_result({"special_ndtri"}, [](P p) { return p.g * (exp(squared(p.result()) * 0.5) / kNormalScale); });
  define_pointwise({"special_log_ndtr"}, kSavesEverything,
                   [](P p) { return p.g * (exp(squared(p[0]) * -0.5 - p.result()) * kNormalScale); });
  from_input({"special_entr"}, [](P p) { return p.g * (-1.0 - lazy<"aten::log">(p[0])); });
  from_input({"lgamma", "special_gammaln"}, [](P p) { return p.g * lazy<"aten::digamma">(p[0]); });
  from_input({"digamma", "special_digamma", "special_psi"},
             [](P p) { return p.g * lazy<"aten::polygamma">(Value(1), p[0]); });
  from_input({"polygamma", "special_polygamma"},
             [](P p) { return p.g * lazy<"aten::polygamma">(Value(p[0].value().to_int() + 1), p[1]); });
  define({"mvlgamma", "special_multigammaln"}, Rule::Kind::Composite);
  from_input({"i0", "special_i0"}, [](P p) { return p.g * lazy<"aten::special_i1">(p[0]); });
  define_pointwise({"special_i0e"}, kSavesEverything,
                   [](P p) { return p.g * (lazy<"aten::special_i1e">(p[0]) - lazy<"aten::sign">(p[0]) * p.result()); });
  define_pointwise({"special_i1"}, kSavesEverything, [](P p) { return bessel_slope(p, lazy<"aten::i0">(p[0]), 0.0); });
  define_pointwise({"special_i1e"}, kSavesEverything,
                   [](P p) { return bessel_slope(p, lazy<"aten::special_i0e">(p[0]), lazy<"aten::sign">(p[0])); });
}

void define_complex() {
  const auto conjugating = [](Names names, Saves saves, Slope slope) { define_pointwise(names, saves, slope, false); };
  conjugating({"conj", "_conj", "conj_physical", "_conj_physical"}, kSavesNothing,
              [](P p) { return lazy<"aten::conj_physical">(p.g); });
  conjugating({"abs", "absolute", "prim::abs"}, kSavesArguments, [](P p) { return p.g * lazy<"aten::sgn">(p[0]); });
  conjugating({"sgn"}, kSavesEverything, [](P p) {
    if (!is_complex(p.g.dtype())) return zero_slope(p);
    const Lazy across = p.g - lazy<"aten::conj_physical">(p.g) * squared(p.result());
    return except_where(is_equal(p[0], 0.0), across / (lazy<"aten::abs">(p[0]) * 2.0));
  });
  conjugating({"angle"}, kSavesArguments, [](P p) {
    if (!is_complex(p[0].dtype())) return zero_slope(p);
    const Lazy turned = p[0] * Value(std::complex(0.0, 1.0));
    return except_where(is_equal(p[0], 0.0), p.g * turned / squared(lazy<"aten::abs">(p[0])));
  });
  conjugating({"complex"}, kSavesNothing,
              [](P p) { return p.index == 0 ? lazy<"aten::real">(p.g) : lazy<"aten::imag">(p.g); });
  conjugating({"polar"}, kSavesResults, [](P p) {
    const Lazy direction = p.index == 0 ? lazy<"aten::sgn">(p.result()) : p.result() * Value(std::complex(0.0, 1.0));
    return lazy<"aten::real">(lazy<"aten::conj_physical">(p.g) * direction);
  });
}

void define_activations() {
  from_result({"relu"}, [](P p) { return except_where(is_at_least(0.0, p.result()), p.g); });
  from_input({"threshold"}, [](P p) { return except_where(is_at_least(p[1], p[0]), p.g); });
  from_input({"relu6"}, [](P p) { return only_between(0.0, p[0], 6.0, p.g); });
  from_input({"hardtanh"}, [](P p) { return only_between(p[1], p[0], p[2], p.g); });
  from_input({"hardsigmoid"}, [](P p) { return only_between(-3.0, p[0], 3.0, p.g / 6.0); });
  from_input({"hardshrink", "softshrink"},
             [](P p) { return except_where(is_at_least(p[1], lazy<"aten::abs">(p[0])), p.g); });
  from_input({"leaky_relu", "_prelu_kernel"}, [](P p) {
    const Lazy is_positive = is_above(p[0], 0.0);
    return p.index == 0 ? choose(is_positive, p.g, p.g * p[1]) : except_where(is_positive, p.g * p[0]);
  });
  from_input({"hardswish"}, [](P p) {
    return except_where(is_at_least(-3.0, p[0]), choose(is_at_least(p[0], 3.0), p.g, p.g * (p[0] / 3.0 + 0.5)));
  });
  from_input({"elu"}, [](P p) { return elu(p, p[1], p[2], p[3]); });
  from_input({"celu"}, [](P p) { return elu(p, p[1], 1.0, 1.0 / p[1]); });
  from_input({"selu"}, [](P p) { return elu(p, 1.6732632423543772, 1.0507009873554805, 1.0); });
  from_input({"gelu"}, gelu);
  from_input({"log_sigmoid"}, [](P p) { return p.g * sigmoid(-p[0]); });
  from_input({"silu"}, [](P p) {
    const Lazy s = sigmoid(p[0]);
    return p.g * s * (p[0] * (1.0 - s) + 1.0);
  });
  from_input({"softplus"}, [](P p) {
    const Lazy scaled = p[0] * p[1];
    return p.g * choose(is_above(scaled, p[2]), 1.0, sigmoid(scaled));
  });
  from_input({"mish"}, [](P p) {
    const Lazy t = lazy<"aten::tanh">(lazy<"aten::softplus">(p[0]));
    return p.g * (t + p[0] * sigmoid(p[0]) * (1.0 - t * t));
  });
  from_input({"rrelu"}, [](P p) { return choose(is_above(p[0], 0.0), p.g, p.g * ((p[1] + p[2]) / 2.0)); });
  define({"prelu"}, Rule::Kind::Composite);
  define_by_parts({"glu"}, [](Arguments a) -> Value {
    const Value halves = call_op("aten::chunk", {a[0], 2, a[1]});
    return halves.items()[0].to_tensor() * aten("sigmoid", {halves.items()[1]});
  });
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_elementary();
  define_special();
  define_complex();
  define_activations();
}

}  // namespace modelrun::autograd
