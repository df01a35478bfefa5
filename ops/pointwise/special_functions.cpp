// Special functions that few models use, one element at a time in double precision.

#include <cmath>
#include <numbers>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// std::lgamma writes a global variable, which threads would race for.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

/// The regularised incomplete gamma function P(a, x) and its complement, each computed where it is the smaller.
std::pair<double, double> incomplete_gamma(double a, double x) {
  // The terms needed near x = a grow with the root of a. From here on the cube root of x is as good as normal.
  constexpr double kNearlyNormal = 1e6;
  if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (std::isinf(a) && std::isinf(x))) return {kNan, kNan};
  if (x == 0 || std::isinf(a)) return {0, 1};
  if (a == 0 || std::isinf(x)) return {1, 0};
  if (std::isnan(a) || std::isnan(x)) return {kNan, kNan};
  if (a >= kNearlyNormal) {
    const double score = (std::cbrt(x / a) - 1 + 1 / (9 * a)) * std::sqrt(4.5 * a);
    return {std::erfc(-score) / 2, std::erfc(score) / 2};
  }
  const double scale = std::exp(a * std::log(x) - x - log_gamma(a));
  if (x < a + 1) {
    double sum = 1;
    for (double term = 1, divisor = a + 1; term > sum * kEpsilon; ++divisor) sum += term *= x / divisor;
    return {scale * sum / a, 1 - scale * sum / a};
  }
  // Legendre's continued fraction, from a depth at which it has converged.
  double tail = 0;
  for (int depth = 100 + static_cast<int>(10 * std::sqrt(a)); depth > 0; --depth) {
    tail = depth * (a - depth) / (x + 2 * depth + 1 - a + tail);
  }
  const double upper = scale / (x + 1 - a + tail);
  return {1 - upper, upper};
}

double lower_gamma(double a, double x) { return incomplete_gamma(a, x).first; }

double upper_gamma(double a, double x) { return incomplete_gamma(a, x).second; }

/// The sum of (q + k)^-s over k from 0, for a positive q, by the Euler-Maclaurin formula.
double zeta_series(double s, double q) {
  // B(2k) / (2k)!, for the Bernoulli numbers B.
  constexpr double kCorrections[] = {
      1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160, -691.0 / 1307674368e3, 1.0 / 747242496e2};
  constexpr int kDirectTerms = 16;
  double sum = 0;
  for (int k = 0; k < kDirectTerms; ++k) sum += std::pow(q + k, -s);
  const double edge = q + kDirectTerms;
  const double power = std::pow(edge, -s);
  if (power == 0) return sum;
  sum += power * (edge / (s - 1) + 0.5);
  double derivative = power / edge * s;
  for (const double correction : kCorrections) {
    sum += correction * derivative;
    derivative *= (s + 1) * (s + 2) / (edge * edge);
    s += 2;
  }
  return sum;
}

double hurwitz_zeta(double s, double q) {
  if (s == 1) return kInfinity;
  if (!(s > 1) || std::isnan(q)) return kNan;
  if (q > 0) return zeta_series(s, q);
  if (q == std::floor(q)) return kInfinity;
  // The terms below zero mirror the start of another series. Only a whole s gives them a real value.
  const double fraction = q - std::floor(q);
  return zeta_series(s, fraction) + std::pow(-1.0, s) * (zeta_series(s, 1 - fraction) - zeta_series(s, 1 - q));
}

double polygamma(double order, double x) {
  return -std::pow(-1.0, order) * std::tgamma(order + 1) * hurwitz_zeta(order + 1, x);
}

/// exp(x^2) erfc(x).
double scaled_erfc(double x, double /*unused*/ = 0) {
  // Beyond this erfc underflows, and the asymptotic series is exact to the last bit.
  constexpr double kAsymptotic = 25;
  if (!(x > kAsymptotic)) return std::exp(x * x) * std::erfc(x);
  double sum = 1;
  for (int k = 8; k > 0; --k) sum = 1 - (2 * k - 1) / (2 * x * x) * sum;
  return sum * std::numbers::inv_sqrtpi / x;
}

double log_normal_cdf(double x, double /*unused*/ = 0) {
  const double t = x / std::numbers::sqrt2;
  return x < -1 ? std::log(scaled_erfc(-t) / 2) - t * t : std::log1p(-std::erfc(t) / 2);
}

/// Newton's method on the logarithm of the distribution, which is concave, so that it cannot overshoot.
double normal_quantile(double p, double /*unused*/ = 0) {
  constexpr int kSteps = 10;
  if (p > 0.5) return -normal_quantile(1 - p);
  if (p == 0.5) return 0;
  double x = -std::sqrt(-2 * std::log(p));
  for (int step = 0; step < kSteps && std::isfinite(x); ++step) {
    x -= (log_normal_cdf(x) - std::log(p)) * scaled_erfc(-x / std::numbers::sqrt2) * std::sqrt(std::numbers::pi / 2);
  }
  return x;
}

using SpecialFunction = double (*)(double, double);

/// Each operand is a tensor or a number.
Tensor evaluate(SpecialFunction function, const Value& first, const Value& second) {
  constexpr int64_t kTouchesPerElement = 64;
  ResultType result_type;
  result_type.add(first);
  result_type.add(second);
  const DType dtype = at_least_floating(result_type.dtype());
  MODELRUN_CHECK(!is_complex(dtype), "the operator is not implemented for {}", dtype);
  const auto widened = [](const Value& value) {
    return value.is_tensor() ? value.to_tensor().to(DType::Float64) : full({}, value.to_scalar(), DType::Float64);
  };
  const Tensor a = widened(first);
  const Tensor b = widened(second);
  const Tensor result = empty(broadcast_sizes(a.sizes(), b.sizes()), DType::Float64).copy_(a);
  const Tensor others = b.expand(result.sizes()).contiguous();
  double* values = result.data<double>();
  const double* other = others.data<const double>();
  parallel_for(result.numel(), grain_for(kTouchesPerElement), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) values[i] = function(values[i], other[i]);
  });
  return result.to(dtype);
}

Tensor polygamma_of(int64_t order, const Tensor& x) {
  MODELRUN_CHECK(order >= 0, "polygamma(n, x) does not support negative n.");
  return order == 0 ? op<"aten::digamma">(x) : evaluate(polygamma, order, x);
}

Tensor multivariate_log_gamma(const Tensor& x, int64_t dimensions) {
  MODELRUN_CHECK(dimensions >= 1, "p has to be greater than or equal to 1");
  MODELRUN_CHECK(x.dtype() != DType::Bool, "The input tensor may not be a boolean tensor.");
  const DType dtype = at_least_floating(x.dtype());
  const Tensor shifts = op<"aten::arange">(dimensions, dtype, Value(), x.device());
  const Tensor terms = op<"aten::lgamma">(op<"aten::sub.Tensor">(x.to(dtype).unsqueeze(-1), shifts, 0.5));
  const auto p = static_cast<double>(dimensions);
  return op<"aten::add.Scalar">(op<"aten::sum.dim_IntList">(terms, Shape{-1}),
                                p * (p - 1) / 4 * std::log(std::numbers::pi));
}

void register_binary(std::string_view opening, SpecialFunction function) {
  register_op(fmt::format("aten::{} -> Tensor", opening),
              [function](const Value& first, const Value& second) { return evaluate(function, first, second); });
}

void register_unary(std::string_view name, SpecialFunction function) {
  register_op(fmt::format("aten::{}(Tensor self) -> Tensor", name),
              [function](const Value& x) { return evaluate(function, x, 0); });
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_binary("igamma(Tensor self, Tensor other)", lower_gamma);
  register_binary("special_gammainc(Tensor self, Tensor other)", lower_gamma);
  register_binary("igammac(Tensor self, Tensor other)", upper_gamma);
  register_binary("special_gammaincc(Tensor self, Tensor other)", upper_gamma);
  register_binary("special_zeta(Tensor self, Tensor other)", hurwitz_zeta);
  register_binary("special_zeta.other_scalar(Tensor self, Scalar other)", hurwitz_zeta);
  register_binary("special_zeta.self_scalar(Scalar self, Tensor other)", hurwitz_zeta);
  register_unary("special_erfcx", scaled_erfc);
  register_unary("special_log_ndtr", log_normal_cdf);
  register_unary("special_ndtri", normal_quantile);
  register_op("aten::polygamma(int n, Tensor self) -> Tensor", polygamma_of);
  register_op("aten::special_polygamma(int n, Tensor self) -> Tensor", polygamma_of);
  register_op("aten::mvlgamma(Tensor self, int p) -> Tensor", multivariate_log_gamma, kAnyDevice);
  register_op("aten::special_multigammaln(Tensor self, int p) -> Tensor", multivariate_log_gamma, kAnyDevice);
}

}  // namespace modelrun
