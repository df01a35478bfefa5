#include "ops/pointwise/special_functions.h"

#include <cmath>
#include <numbers>

#include "backends/parallel_for.h"
#include "backends/scalar_formulas.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/support/promotion.h"

namespace modelrun {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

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
  const double scale = std::exp(a * std::log(x) - x - scalar::log_gamma(a));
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
  // The polygamma functions have whole powers, which take a few products.
  const int whole = s <= 8 && s == static_cast<int>(s) ? static_cast<int>(s) : 0;
  const auto inverse_power = [whole, s](double x) {
    double product = whole > 0 ? 1 : std::pow(x, -s);
    for (int i = 0; i < whole; ++i) product *= 1 / x;
    return product;
  };
  double sum = 0;
  for (int k = 0; k < kDirectTerms; ++k) sum += inverse_power(q + k);
  const double edge = q + kDirectTerms;
  const double power = inverse_power(edge);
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

/// Reflects as PyTorch does, in the operand's width, so that a pole has the same large and finite value.
template <class T>
double trigamma(double x, double /*unused*/) {
  if (!(x < 0.5)) return hurwitz_zeta(2, x);
  constexpr T kPi = std::numbers::pi_v<T>;
  const T sine = std::sin(kPi * static_cast<T>(x));
  return kPi * kPi / (sine * sine) - zeta_series(2, 1 - x);
}

Tensor polygamma_of(int64_t order, const Tensor& x) {
  MODELRUN_CHECK(order >= 0, "polygamma(n, x) does not support negative n.");
  if (order == 1) return evaluate_special(trigamma<double>, x, 0, trigamma<float>);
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
  register_op("aten::polygamma(int n, Tensor self) -> Tensor", polygamma_of);
  register_op("aten::special_polygamma(int n, Tensor self) -> Tensor", polygamma_of);
  register_op("aten::mvlgamma(Tensor self, int p) -> Tensor", multivariate_log_gamma, kAnyDevice);
  register_op("aten::special_multigammaln(Tensor self, int p) -> Tensor", multivariate_log_gamma, kAnyDevice);
}

}  // namespace modelrun
