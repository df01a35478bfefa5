// Python's math and cmath modules.

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/prims/python_semantics.h"

namespace modelrun::prims {
namespace {

using Complex = std::complex<double>;

struct UnaryFunction {
  std::string_view name;
  double (*real)(double);
  Complex (*complex)(const Complex&) = nullptr;
  /// Whether an infinite result means a pole, as for log(0), and not an overflow.
  bool has_poles = false;
};

double log_gamma(double a) {
  int sign = 0;
  return lgamma_r(a, &sign);
}

const UnaryFunction kUnaryFunctions[] = {
    {"exp", std::exp, std::exp},
    {"expm1", std::expm1},
    {"log", std::log, std::log, true},
    {"log10", std::log10, std::log10, true},
    {"log2", std::log2, nullptr, true},
    {"log1p", std::log1p, nullptr, true},
    {"sqrt", std::sqrt, std::sqrt},
    {"sin", std::sin, std::sin},
    {"cos", std::cos, std::cos},
    {"tan", std::tan, std::tan},
    {"asin", std::asin, std::asin},
    {"acos", std::acos, std::acos},
    {"atan", std::atan, std::atan},
    {"sinh", std::sinh, std::sinh},
    {"cosh", std::cosh, std::cosh},
    {"tanh", std::tanh, std::tanh},
    {"asinh", std::asinh, std::asinh},
    {"acosh", std::acosh, std::acosh},
    {"atanh", std::atanh, std::atanh, true},
    {"erf", std::erf},
    {"erfc", std::erfc},
    {"gamma", std::tgamma},
    {"lgamma", log_gamma, nullptr, true},
    {"fabs", std::fabs},
    {"degrees", [](double a) { return a * (180 / std::numbers::pi); }},
    {"radians", [](double a) { return a * (std::numbers::pi / 180); }},
    // TorchScript types round() as a float.
    {"round", std::nearbyint},
};

void check_domain(bool inside) { MODELRUN_CHECK(inside, "ValueError: math domain error"); }

double checked(double result, double argument, bool has_poles) {
  check_domain(!std::isnan(result) || std::isnan(argument));
  if (!std::isinf(result) || std::isinf(argument)) return result;
  check_domain(!has_poles);
  fail("OverflowError: math range error");
}

Scalar evaluate(const UnaryFunction& function, const Scalar& a) {
  if (!a.is_complex()) return checked(function.real(a.to_double()), a.to_double(), function.has_poles);
  MODELRUN_CHECK(function.complex != nullptr, "TypeError: {}() takes a real number, not a complex", function.name);
  return function.complex(a.to_complex());
}

Scalar logarithm(const Scalar& a, const Scalar& base) {
  if (a.is_complex() || base.is_complex()) return std::log(a.to_complex()) / std::log(base.to_complex());
  check_domain(!(a.to_double() <= 0) && !(base.to_double() <= 0));
  MODELRUN_CHECK(base.to_double() != 1, "ZeroDivisionError: float division by zero");
  return std::log(a.to_double()) / std::log(base.to_double());
}

void register_rounding(std::string_view name, double (*round)(double)) {
  register_op(fmt::format("aten::{}.Scalar(Scalar a) -> Scalar", name), [round](const Scalar& a) {
    MODELRUN_CHECK(!a.is_complex(), "TypeError: a complex number cannot be rounded");
    return Scalar(a.is_float() ? truncate_to_int(round(a.to_double())) : a.to_int());
  });
}

void register_real_binary(std::string_view full_name, double (*function)(double, double)) {
  register_op(fmt::format("aten::{}(Scalar a, Scalar b) -> float", full_name), [=](const Scalar& a, const Scalar& b) {
    const double result = function(a.to_double(), b.to_double());
    check_domain(!std::isnan(result) || std::isnan(a.to_double()) || std::isnan(b.to_double()));
    return result;
  });
}

void register_predicate(std::string_view name, bool (*test)(Complex)) {
  register_op(fmt::format("aten::{}.float(float a) -> bool", name), [test](double a) { return test(a); });
  register_op(fmt::format("aten::{}.complex(complex a) -> bool", name), test);
}

int64_t factorial(int64_t a) {
  MODELRUN_CHECK(a >= 0, "ValueError: factorial() not defined for negative values");
  MODELRUN_CHECK(a <= 20, "OverflowError: factorial({}) does not fit in a 64-bit int", a);
  int64_t product = 1;
  for (; a > 1; --a) product *= a;
  return product;
}

int64_t greatest_common_divisor(int64_t a, int64_t b) {
  const auto magnitude = [](int64_t x) { return x < 0 ? 0 - static_cast<uint64_t>(x) : static_cast<uint64_t>(x); };
  const uint64_t divisor = std::gcd(magnitude(a), magnitude(b));
  MODELRUN_CHECK(divisor <= INT64_MAX, "OverflowError: {} does not fit in a 64-bit int", divisor);
  return static_cast<int64_t>(divisor);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const UnaryFunction& function : kUnaryFunctions) {
    register_op(fmt::format("aten::{}.Scalar(Scalar a) -> Scalar", function.name),
                [&function](const Scalar& a) { return evaluate(function, a); });
  }
  register_rounding("floor", std::floor);
  register_rounding("ceil", std::ceil);
  register_rounding("trunc", std::trunc);
  register_real_binary("fmod", std::fmod);
  register_real_binary("mathremainder", std::remainder);
  register_real_binary("copysign", std::copysign);
  register_real_binary("atan2.Scalar_Scalar", std::atan2);
  register_predicate("isnan", [](Complex a) { return std::isnan(a.real()) || std::isnan(a.imag()); });
  register_predicate("isinf", [](Complex a) { return std::isinf(a.real()) || std::isinf(a.imag()); });
  register_predicate("isfinite", [](Complex a) { return std::isfinite(a.real()) && std::isfinite(a.imag()); });

  register_op("aten::log.Scalar_Scalar(Scalar a, Scalar b) -> float",
              [](const Scalar& a, const Scalar& b) { return Value(logarithm(a, b)); });
  register_op("aten::angle.Scalar(Scalar a) -> Scalar",
              [](const Scalar& a) { return Scalar(std::arg(a.to_complex())); });
  register_op("aten::polar.Scalar_Scalar(Scalar a, Scalar b) -> Scalar", [](const Scalar& a, const Scalar& b) {
    return Scalar(a.to_double() * Complex(std::cos(b.to_double()), std::sin(b.to_double())));
  });
  register_op("aten::factorial.int(int a) -> int", &factorial);
  register_op("aten::gcd.int(int a, int b) -> int", &greatest_common_divisor);
  register_op("aten::ldexp(float x, int i) -> float", [](double x, int64_t i) {
    return checked(std::ldexp(x, static_cast<int>(std::clamp<int64_t>(i, INT32_MIN, INT32_MAX))), x, false);
  });
  register_op("aten::frexp(float a) -> (float, int)", [](double a) {
    int exponent = 0;
    const double mantissa = std::frexp(a, &exponent);
    return std::tuple<double, int64_t>(mantissa, exponent);
  });
  register_op("aten::modf(float a) -> (float, float)", [](double a) {
    double whole = 0;
    const double fraction = std::modf(a, &whole);
    return std::tuple(fraction, whole);
  });
}

}  // namespace modelrun::prims
