#include "ops/pointwise/special_functions.h"

#include <cmath>
#include <numbers>

#include "backends/error_function_fits.h"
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

/// In two halves, which a processor works on side by side.
template <size_t Count>
double polynomial(double x, const double (&coefficients)[Count]) {
  double even = Count % 2 == 1 ? coefficients[Count - 1] : 0;
  double odd = 0;
  for (size_t pair = Count / 2; pair > 0; --pair) {
    even = even * (x * x) + coefficients[2 * pair - 2];
    odd = odd * (x * x) + coefficients[2 * pair - 1];
  }
  return even + x * odd;
}

/// exp(x^2) erfc(x).
double scaled_erfc(double x, double /*unused*/ = 0) {
  if (x < 0) return 2 * std::exp(x * x) - scaled_erfc(-x);
  if (std::isinf(x)) return 0;
  return polynomial((x - 4) / (x + 4), fits::kScaledErfc) / 2 / (x + 0.5);
}

double log_normal_cdf(double x, double /*unused*/ = 0) {
  const double t = x / std::numbers::sqrt2;
  return x < -1 ? std::log(scaled_erfc(-t) / 2) - t * t : std::log1p(-std::erfc(t) / 2);
}

double normal_quantile(double p, double /*unused*/ = 0) {
  const double w = -std::log(4 * p * (1 - p));
  const double scale = std::numbers::sqrt2 * (2 * p - 1);
  if (w < 6.25) return scale * polynomial(w - 3.125, fits::kErfinvMiddle);
  if (w < 39) return scale * polynomial(std::sqrt(w) - 4.375, fits::kErfinvTails);
  if (p > 0.5) return -normal_quantile(1 - p);
  // Newton's method on the logarithm of the distribution, which is concave, so that it cannot overshoot.
  constexpr int kSteps = 10;
  double x = -std::sqrt(-2 * std::log(p));
  for (int step = 0; step < kSteps && std::isfinite(x); ++step) {
    x -= (log_normal_cdf(x) - std::log(p)) * scaled_erfc(-x / std::numbers::sqrt2) * std::sqrt(std::numbers::pi / 2);
  }
  return x;
}

Tensor polygamma_of(int64_t order, const Tensor& x) {
  MODELRUN_CHECK(order >= 0, "polygamma(n, x) does not support negative n.");
  return order == 0 ? op<"aten::digamma">(x) : evaluate_special(polygamma, order, x);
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

}  // namespace

Tensor evaluate_special(SpecialFunction function, const Value& first, const Value& second, SpecialFunction narrow) {
  constexpr int64_t kTouchesPerElement = 16;
  ResultType result_type;
  result_type.add(first);
  result_type.add(second);
  const DType dtype = at_least_floating(result_type.dtype());
  MODELRUN_CHECK(!is_complex(dtype), "the operator is not implemented for {}", dtype);
  const DType compute = promote_types(dtype, DType::Float32);
  if (narrow != nullptr && compute == DType::Float32) function = narrow;
  const auto converted = [&](const Value& value) {
    return value.is_tensor() ? value.to_tensor().to(compute) : full({}, value.to_scalar(), DType::Float64).to(compute);
  };
  const Tensor a = converted(first);
  const Tensor b = converted(second);
  const Tensor result = empty(broadcast_sizes(a.sizes(), b.sizes()), compute);
  const Tensor lefts = a.expand(result.sizes()).contiguous();
  const Tensor rights = b.numel() == 1 ? b : b.expand(result.sizes()).contiguous();
  const int64_t right_step = b.numel() == 1 ? 0 : 1;
  dispatch<float, double>(compute, [&]<class T>() {
    T* const values = result.data<T>();
    const T *const left = lefts.data<const T>(), *const right = rights.data<const T>();
    parallel_for(result.numel(), grain_for(kTouchesPerElement), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) values[i] = static_cast<T>(function(left[i], right[i * right_step]));
    });
  });
  return result.to(dtype);
}

void register_special(std::string_view opening, SpecialFunction function, SpecialFunction narrow) {
  register_op(fmt::format("aten::{} -> Tensor", opening), [function, narrow](Call call) {
    call.result() = evaluate_special(function, call[0], call.argument_count() > 1 ? call[1] : Value(0), narrow);
  });
}

MODELRUN_BUILTIN_OPERATORS() {
  register_special("igamma(Tensor self, Tensor other)", lower_gamma);
  register_special("special_gammainc(Tensor self, Tensor other)", lower_gamma);
  register_special("igammac(Tensor self, Tensor other)", upper_gamma);
  register_special("special_gammaincc(Tensor self, Tensor other)", upper_gamma);
  register_special("special_zeta(Tensor self, Tensor other)", hurwitz_zeta);
  register_special("special_zeta.other_scalar(Tensor self, Scalar other)", hurwitz_zeta);
  register_special("special_zeta.self_scalar(Scalar self, Tensor other)", hurwitz_zeta);
  register_special("special_erfcx(Tensor self)", scaled_erfc);
  register_special("special_log_ndtr(Tensor self)", log_normal_cdf);
  register_special("special_ndtri(Tensor self)", normal_quantile);
  register_op("aten::polygamma(int n, Tensor self) -> Tensor", polygamma_of);
  register_op("aten::special_polygamma(int n, Tensor self) -> Tensor", polygamma_of);
  register_op("aten::mvlgamma(Tensor self, int p) -> Tensor", multivariate_log_gamma, kAnyDevice);
  register_op("aten::special_multigammaln(Tensor self, int p) -> Tensor", multivariate_log_gamma, kAnyDevice);
}

}  // namespace modelrun
