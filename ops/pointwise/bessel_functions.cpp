// Bessel's and Airy's functions.

#include <cmath>
#include <numbers>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/pointwise/special_functions.h"

namespace modelrun {
namespace {

using std::numbers::pi;

constexpr double kNegligible = 1e-17;

/// From here on, the asymptotic series of the modified functions reach the last bit before they diverge.
constexpr double kAsymptotic = 20;

/// The sum of a(k) / z^k in Hankel's expansions, as far as its terms shrink. A negative z alternates their signs.
template <class Number>
Number hankel_series(double order, Number z) {
  Number term = 1;
  Number sum = 1;
  for (int k = 1; k < 2 * std::abs(z) && std::abs(term) > kNegligible; ++k) {
    term *= (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8.0 * k) / z;
    sum += term;
  }
  return sum;
}

/// exp(x) K(x) for x >= 1. The trapezoidal rule converges geometrically on its integral of exp(-x (cosh t - 1)).
double scaled_bessel_k_far(double order, double x) {
  if (x > kAsymptotic) return hankel_series(order, x) * std::sqrt(pi / (2 * x));
  const double step = std::min(0.2, 0.65 / std::sqrt(x));
  double sum = 0.5;
  for (double term = 1, t = step; term > kNegligible; t += step) {
    term = std::exp(-x * (std::cosh(t) - 1)) * std::cosh(order * t);
    sum += term;
  }
  return sum * step;
}

constexpr double kMaxSeriesOfK = 2;

template <int Order>
double bessel_k(double x, double /*unused*/ = 0) {
  if (!(x > 0)) return x == 0 ? INFINITY : NAN;
  if (x > kMaxSeriesOfK) return scaled_bessel_k_far(Order, x) * std::exp(-x);
  // The series of I, with each term weighed by digamma functions.
  double term = Order == 0 ? 1 : x / 2;
  double weight = Order / 2.0 - std::numbers::egamma - std::log(x / 2);
  double sum = term * weight;
  for (int k = 1; term > kNegligible; ++k) {
    term *= x * x / (4.0 * k * (k + Order));
    weight += 0.5 / k + 0.5 / (k + Order);
    sum += term * weight;
  }
  return Order == 0 ? sum : 1 / x - sum;
}

template <int Order>
double scaled_bessel_k(double x, double /*unused*/) {
  return x > kMaxSeriesOfK ? scaled_bessel_k_far(Order, x) : bessel_k<Order>(x) * std::exp(x);
}

double airy_ai(double x, double /*unused*/) {
  if (!std::isfinite(x)) return NAN;
  const double root = std::sqrt(std::abs(x));
  const double phase = 2 * std::abs(x) * root / 3;
  if (x > 2) return root / (pi * std::sqrt(3)) * scaled_bessel_k_far(1.0 / 3, phase) * std::exp(-phase);
  if (x < -8) {
    const std::complex<double> wave =
        std::polar(1.0, phase - pi / 4) * hankel_series(1.0 / 3, std::complex(0.0, -phase));
    return wave.real() / std::sqrt(pi * root);
  }
  // The two power series cancel by up to seven digits, which the wider type has to spare.
  const long double cube = static_cast<long double>(x) * x * x;
  long double even = 0.355028053887817239260L, odd = -0.258819403792806798405L * x, sum = even + odd;
  for (int k = 1; std::abs(even) + std::abs(odd) > kNegligible / 100; ++k) {
    even *= cube / (3 * k * (3 * k - 1));
    odd *= cube / (3 * k * (3 * k + 1));
    sum += even + odd;
  }
  return static_cast<double>(sum);
}

/// PyTorch's forms take the sine of an infinite argument.
template <double (*Function)(double)>
double oscillating(double x, double /*unused*/) {
  return std::isinf(x) ? NAN : Function(x);
}

double spherical_bessel_j0(double x, double /*unused*/) { return std::isinf(x) ? 0 : x == 0 ? 1 : std::sin(x) / x; }

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  const std::pair<const char*, SpecialFunction> functions[] = {
      {"bessel_j0(Tensor self)", oscillating<::j0>},
      {"bessel_j1(Tensor self)", oscillating<::j1>},
      {"bessel_y0(Tensor self)", oscillating<::y0>},
      {"bessel_y1(Tensor self)", oscillating<::y1>},
      {"modified_bessel_k0(Tensor self)", bessel_k<0>},
      {"modified_bessel_k1(Tensor self)", bessel_k<1>},
      {"scaled_modified_bessel_k0(Tensor x)", scaled_bessel_k<0>},
      {"scaled_modified_bessel_k1(Tensor x)", scaled_bessel_k<1>},
      {"spherical_bessel_j0(Tensor x)", spherical_bessel_j0},
      {"airy_ai(Tensor x)", airy_ai}};
  for (const auto& [opening, function] : functions) register_special(fmt::format("special_{}", opening), function);
}

}  // namespace modelrun
