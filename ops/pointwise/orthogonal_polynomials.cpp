// Each family by its three-term recurrence. That runs in the precision of the result, so that it overflows where
// PyTorch's does.

#include <cmath>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/pointwise/special_functions.h"

namespace modelrun {
namespace {

constexpr double kMaxDegree = 1e6;

/// `next(k, p[k], p[k - 1])` gives p[k + 1], and p[0] is 1. The degree's fraction is dropped.
template <class T, class Next>
double recur(double degree, T first, const Next& next) {
  if (!(degree > -1) || std::isinf(degree)) return 0;
  T previous = 1;
  T current = degree < 1 ? 1 : first;
  for (int k = 1; k + 1 <= degree && !std::isnan(current); ++k) {
    MODELRUN_CHECK(k < kMaxDegree, "a polynomial's degree must be under {}, but is {}", kMaxDegree, degree);
    previous = std::exchange(current, next(static_cast<T>(k), current, previous));
  }
  return current;
}

/// The four kinds differ in their first polynomial, which is Slope * x + Offset.
template <class T, int Slope, int Offset, bool IsShifted>
double chebyshev(double given, double degree) {
  const T x = IsShifted ? 2 * static_cast<T>(given) - 1 : static_cast<T>(given);
  return recur<T>(degree, Slope * x + Offset,
                  [x](T /*k*/, T current, T previous) { return 2 * x * current - previous; });
}

/// The physicists' for a Slope of 2, and the probabilists' for 1.
template <class T, int Slope>
double hermite(double given, double degree) {
  // Beyond this PyTorch does not try, since nearly every value overflows.
  constexpr int kMaxFiniteDegree = std::is_same_v<T, float> ? 128 : 512;
  if (degree >= kMaxFiniteDegree + 1 && std::isfinite(degree)) return NAN;
  const T x = Slope * static_cast<T>(given);
  return recur<T>(degree, x, [x](T k, T current, T previous) { return x * current - Slope * k * previous; });
}

template <class T>
double laguerre(double given, double degree) {
  const auto x = static_cast<T>(given);
  return recur<T>(degree, 1 - x,
                  [x](T k, T current, T previous) { return ((2 * k + (1 - x)) * current - k * previous) / (k + 1); });
}

template <class T>
double legendre(double given, double degree) {
  const auto x = static_cast<T>(given);
  return recur<T>(degree, x,
                  [x](T k, T current, T previous) { return ((2 * k + 1) * x * current - k * previous) / (k + 1); });
}

void register_polynomials(std::string_view name, SpecialFunction wide, SpecialFunction narrow) {
  for (const char* operands :
       {"(Tensor x, Tensor n)", ".x_scalar(Scalar x, Tensor n)", ".n_scalar(Tensor x, Scalar n)"})
    register_special(fmt::format("special_{}{}", name, operands), wide, narrow);
}

template <int Slope, int Offset>
void register_chebyshev(char kind) {
  register_polynomials(fmt::format("chebyshev_polynomial_{}", kind), chebyshev<double, Slope, Offset, false>,
                       chebyshev<float, Slope, Offset, false>);
  register_polynomials(fmt::format("shifted_chebyshev_polynomial_{}", kind), chebyshev<double, Slope, Offset, true>,
                       chebyshev<float, Slope, Offset, true>);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_chebyshev<1, 0>('t');
  register_chebyshev<2, 0>('u');
  register_chebyshev<2, -1>('v');
  register_chebyshev<2, 1>('w');
  register_polynomials("hermite_polynomial_h", hermite<double, 2>, hermite<float, 2>);
  register_polynomials("hermite_polynomial_he", hermite<double, 1>, hermite<float, 1>);
  register_polynomials("laguerre_polynomial_l", laguerre<double>, laguerre<float>);
  register_polynomials("legendre_polynomial_p", legendre<double>, legendre<float>);
}

}  // namespace modelrun
