#pragma once

#include <cmath>
#include <complex>
#include <concepts>
#include <numbers>

#include "backends/functions.h"

#ifdef __CUDACC__
#define MODELRUN_FORMULA __host__ __device__ inline
#else
#define MODELRUN_FORMULA inline
#endif

/// The functions of functions.h on one float, double, int64_t or (on the host alone) complex number at a time.
namespace modelrun::scalar {

using std::abs, std::copysign, std::floor, std::ceil, std::trunc, std::nearbyint, std::fmod, std::hypot, std::conj;
using std::erf, std::erfc, std::exp, std::exp2, std::expm1, std::log, std::log1p, std::log2, std::log10, std::pow,
    std::sqrt;
using std::sin, std::cos, std::tan, std::asin, std::acos, std::atan, std::atan2;
using std::sinh, std::cosh, std::tanh, std::asinh, std::acosh, std::atanh;

template <class V>
MODELRUN_FORMULA V select(bool condition, V if_true, V if_false) {
  return condition ? if_true : if_false;
}

MODELRUN_FORMULA bool all_of(bool condition) { return condition; }

template <class V>
MODELRUN_FORMULA V multiply_add(V a, V b, V c) {
  return a * b + c;
}

template <class V>
MODELRUN_FORMULA bool is_nan(V x) {
  return std::isnan(x);
}

template <class V>
MODELRUN_FORMULA bool is_infinite(V x) {
  return std::isinf(x);
}

// Integers. A kernel cannot throw, so operators refuse a zero divisor beforehand. It and -1 must not trap here.

MODELRUN_FORMULA int64_t trunc_divide(int64_t a, int64_t b) { return b == 0 || b == -1 ? a * b : a / b; }
MODELRUN_FORMULA int64_t fmod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

MODELRUN_FORMULA int64_t floor_divide(int64_t a, int64_t b) {
  const int64_t rest = fmod(a, b);
  return trunc_divide(a, b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

MODELRUN_FORMULA int64_t pow(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  int64_t power = 1;
  for (; exponent != 0; exponent /= 2, base *= base) {
    if (exponent % 2 != 0) power *= base;
  }
  return power;
}

MODELRUN_FORMULA int64_t gcd(int64_t a, int64_t b) {
  while (b != 0) {
    const int64_t rest = fmod(a, b);
    a = b;
    b = rest;
  }
  return abs(a);
}

// Real numbers.

template <std::floating_point V>
MODELRUN_FORMULA V trunc_divide(V a, V b) {
  return trunc(a / b);
}

template <std::floating_point V>
MODELRUN_FORMULA V angle(V x) {
  return is_nan(x) ? x : V(x < 0 ? std::numbers::pi : 0);
}

template <std::floating_point V>
MODELRUN_FORMULA V normal_cdf(V x) {
  return erfc(x * V(-1 / std::numbers::sqrt2)) / 2;
}

MODELRUN_FORMULA double log_gamma(double x) {
#ifdef __CUDA_ARCH__
  return lgamma(x);
#else
  int sign = 0;  // std::lgamma writes it to a global, which threads would race on.
  return lgamma_r(x, &sign);
#endif
}

/// Winitzki's estimate, polished by Halley's method.
MODELRUN_FORMULA double erfinv(double y) {
  const double size = abs(y);
  if (!(size < 1)) return size == 1 ? copysign(INFINITY, y) : NAN;
  constexpr double kShape = 0.147;
  const double logarithm = log1p(-size * size);
  const double middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  double x = sqrt(sqrt(middle * middle - logarithm / kShape) - middle);
  for (int round = 0; round < 3; ++round) {
    const double error = size < 0.5 ? erf(x) - size : (1 - size) - erfc(x);
    x -= error / (2 * std::numbers::inv_sqrtpi * exp(-x * x) + x * error);
  }
  return copysign(x, y);
}

/// exp(x^2) erfc(x). Where erfc() would soon vanish, Laplace's continued fraction.
MODELRUN_FORMULA double scaled_erfc(double x) {
  if (x < -27) return INFINITY;
  if (x < 10) return exp(x * x) * erfc(x) * (1 + std::fma(x, x, -(x * x)));
  double denominator = x;
  for (int depth = 12; depth > 0; --depth) denominator = x + 0.5 * depth / denominator;
  return std::numbers::inv_sqrtpi / denominator;
}

MODELRUN_FORMULA double normal_quantile(double p) {
  const double tail = p > 0.5 ? 1 - p : p;
  if (!(tail > 0 && tail < 0.25)) return std::numbers::sqrt2 * (tail < 0 ? NAN : erfinv(2 * p - 1));
  // Newton's method on the logarithm of the tail, which is concave, so that it cannot overshoot.
  double t = sqrt(-log(tail));
  for (int step = 0; step < 8; ++step) {
    const double scaled = scaled_erfc(t);
    t += (log(scaled / 2) - t * t - log(tail)) * scaled / (2 * std::numbers::inv_sqrtpi);
  }
  return copysign(std::numbers::sqrt2 * t, p - 0.5);
}

// Complex numbers.

using Complex = std::complex<double>;

inline bool is_infinite(Complex z) { return std::isinf(z.real()) || std::isinf(z.imag()); }
inline Complex angle(Complex z) { return std::arg(z); }
inline Complex exp2(Complex z) { return exp(z * std::numbers::ln2); }
inline Complex log2(Complex z) { return log(z) / std::numbers::ln2; }
inline Complex expm1(Complex z) { return abs(z) < 1 ? 2.0 * exp(z / 2.0) * sinh(z / 2.0) : exp(z) - 1.0; }
inline Complex log1p(Complex z) { return abs(z) < 0.5 ? 2.0 * atanh(z / (z + 2.0)) : log(z + 1.0); }
inline Complex pow(Complex base, Complex exponent) { return exponent == 0.0 ? 1.0 : std::pow(base, exponent); }

#include "backends/formulas-inl.h"

}  // namespace modelrun::scalar

#undef MODELRUN_FORMULA
