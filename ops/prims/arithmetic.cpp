// Python's operators on numbers. An int is 64 bits wide, and a result that does not fit is an error.

#include <cmath>
#include <functional>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/prims/python_semantics.h"

namespace modelrun::prims {
namespace {

using Complex = std::complex<double>;

[[noreturn]] void fail_overflow(int64_t a, std::string_view symbol, int64_t b) {
  fail("OverflowError: {} {} {} does not fit in a 64-bit int", a, symbol, b);
}

// Each operator has one overload for each kind of number that Python defines it on.
struct Add {
  static int64_t apply(int64_t a, int64_t b) {
    int64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum)) fail_overflow(a, "+", b);
    return sum;
  }
  static double apply(double a, double b) { return a + b; }
  static Complex apply(Complex a, Complex b) { return a + b; }
};

struct Subtract {
  static int64_t apply(int64_t a, int64_t b) {
    int64_t difference = 0;
    if (__builtin_sub_overflow(a, b, &difference)) fail_overflow(a, "-", b);
    return difference;
  }
  static double apply(double a, double b) { return a - b; }
  static Complex apply(Complex a, Complex b) { return a - b; }
};

struct Multiply {
  static int64_t apply(int64_t a, int64_t b) {
    int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) fail_overflow(a, "*", b);
    return product;
  }
  static double apply(double a, double b) { return a * b; }
  static Complex apply(Complex a, Complex b) { return a * b; }
};

struct Divide {
  static double apply(int64_t a, int64_t b) {
    MODELRUN_CHECK(b != 0, "ZeroDivisionError: division by zero");
    return static_cast<double>(a) / static_cast<double>(b);
  }
  static double apply(double a, double b) {
    MODELRUN_CHECK(b != 0, "ZeroDivisionError: float division by zero");
    return a / b;
  }
  static Complex apply(Complex a, Complex b) {
    MODELRUN_CHECK(b != 0.0, "ZeroDivisionError: complex division by zero");
    return a / b;
  }
};

struct Remainder {
  static int64_t apply(int64_t a, int64_t b) {
    MODELRUN_CHECK(b != 0, "ZeroDivisionError: integer modulo by zero");
    if (b == -1) return 0;
    const int64_t rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  static double apply(double a, double b) {
    MODELRUN_CHECK(b != 0, "ZeroDivisionError: float modulo by zero");
    const double rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(0.0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  }
};

int64_t divide_toward_zero(int64_t a, int64_t b) {
  MODELRUN_CHECK(b != 0, "ZeroDivisionError: integer division or modulo by zero");
  if (b == -1 && a == INT64_MIN) fail_overflow(a, "//", b);
  return a / b;
}

struct FloorDivide {
  static int64_t apply(int64_t a, int64_t b) {
    const int64_t quotient = divide_toward_zero(a, b);
    return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
  }
  // Subtracting the remainder first keeps 1 // 0.1 at 9, where floor(1 / 0.1) is 10.
  static double apply(double a, double b) {
    MODELRUN_CHECK(b != 0, "ZeroDivisionError: float floor division by zero");
    const double rest = std::fmod(a, b);
    const double quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    if (quotient == 0) return std::copysign(0.0, a / b);
    const double below = std::floor(quotient);
    return quotient - below > 0.5 ? below + 1 : below;
  }
};

/// TorchScript types `int ** int` as a float.
struct Power {
  static double apply(int64_t a, int64_t b) { return apply(static_cast<double>(a), static_cast<double>(b)); }
  static double apply(double a, double b) {
    const double power = std::pow(a, b);
    if (std::isfinite(power) || !std::isfinite(a) || !std::isfinite(b)) return power;
    MODELRUN_CHECK(a != 0, "ZeroDivisionError: 0.0 cannot be raised to a negative power");
    MODELRUN_CHECK(!std::isnan(power), "ValueError: a negative number cannot be raised to a fractional power");
    fail("OverflowError: {} ** {} is out of range", a, b);
  }
  static Complex apply(Complex a, Complex b) {
    if (b == 0.0) return 1;
    MODELRUN_CHECK(a != 0.0 || (b.imag() == 0 && b.real() > 0),
                   "ZeroDivisionError: 0.0 to a negative or complex power");
    return a == 0.0 ? 0 : std::pow(a, b);
  }
};

int64_t integer_power(int64_t base, int64_t exponent) {
  MODELRUN_CHECK(exponent >= 0, "ValueError: an integer power needs an exponent that is not negative");
  int64_t power = 1;
  while (true) {
    if (exponent % 2 == 1) power = Multiply::apply(power, base);
    exponent /= 2;
    if (exponent == 0) return power;
    base = Multiply::apply(base, base);
  }
}

struct Minimum {
  static int64_t apply(int64_t a, int64_t b) { return std::min(a, b); }
  static double apply(double a, double b) { return std::min(a, b); }
};

struct Maximum {
  static int64_t apply(int64_t a, int64_t b) { return std::max(a, b); }
  static double apply(double a, double b) { return std::max(a, b); }
};

template <class Op>
Scalar apply_to_scalars(const Scalar& a, const Scalar& b) {
  if (a.is_complex() || b.is_complex()) {
    if constexpr (requires { Op::apply(Complex(), Complex()); }) {
      return Op::apply(a.to_complex(), b.to_complex());
    } else {
      fail("TypeError: this operator does not take complex numbers");
    }
  }
  if (a.is_float() || b.is_float()) return Op::apply(a.to_double(), b.to_double());
  return Op::apply(a.to_int(), b.to_int());
}

void register_binary(std::string_view name, std::string_view overload, std::string_view operand,
                     std::string_view result, const Kernel& kernel) {
  register_op(fmt::format("{0}{1}({2} a, {2} b) -> {3}", name, overload, operand, result), kernel);
}

/// Two ints and two floats have kernels of their own, because loops spend their time there.
template <class Op>
void register_arithmetic(std::string_view name, std::string_view mixed_overload = "") {
  constexpr bool gives_float = std::is_same_v<decltype(Op::apply(int64_t{}, int64_t{})), double>;
  register_binary(name, ".int", "int", gives_float ? "float" : "int",
                  [](int64_t a, int64_t b) { return Op::apply(a, b); });
  register_binary(name, ".float", "float", "float", [](double a, double b) { return Op::apply(a, b); });
  register_binary(name, mixed_overload, "Scalar", gives_float ? "float" : "Scalar",
                  [](const Scalar& a, const Scalar& b) { return Value(apply_to_scalars<Op>(a, b)); });
}

template <class Compare>
void register_comparison(std::string_view name) {
  register_binary(name, ".int", "int", "bool", [](int64_t a, int64_t b) { return Compare()(a, b); });
  register_binary(name, ".float", "float", "bool", [](double a, double b) { return Compare()(a, b); });
  register_binary(name, ".str", "str", "bool", [](std::string_view a, std::string_view b) { return Compare()(a, b); });
  register_binary(name, "", "Scalar", "bool", [](const Scalar& a, const Scalar& b) {
    if constexpr (std::is_invocable_v<Compare, Complex, Complex>) {
      if (a.is_complex() || b.is_complex()) return Compare()(a.to_complex(), b.to_complex());
    }
    const std::partial_ordering order = compare_numbers(a, b);
    return Compare()(order < 0 ? -1.0 : order > 0 ? 1.0 : order == 0 ? 0.0 : std::nan(""), 0.0);
  });
}

template <class Combine>
void register_bitwise(std::string_view name) {
  register_binary(name, ".bool", "bool", "bool", [](bool a, bool b) { return Combine()(a, b) != 0; });
  register_binary(name, ".int", "int", "int", [](int64_t a, int64_t b) { return Combine()(a, b); });
}

int64_t shift_right(int64_t a, int64_t count) {
  MODELRUN_CHECK(count >= 0, "ValueError: negative shift count");
  return a >> std::min<int64_t>(count, 63);
}

int64_t shift_left(int64_t a, int64_t count) {
  const int64_t shifted = count >= 0 && count < 64 ? a << count : 0;
  if (shift_right(shifted, count) != a) fail_overflow(a, "<<", count);
  return shifted;
}

int64_t negate_int(int64_t a) { return Subtract::apply(int64_t{0}, a); }

Scalar negate(const Scalar& a) {
  if (a.is_complex()) return -a.to_complex();
  return a.is_float() ? Scalar(-a.to_double()) : Scalar(negate_int(a.to_int()));
}

Scalar absolute(const Scalar& a) {
  if (a.is_complex() || a.is_float()) return std::abs(a.to_complex());
  return a.to_int() < 0 ? negate_int(a.to_int()) : a.to_int();
}

template <class T>
std::tuple<T, T> divmod(T a, T b) {
  return {FloorDivide::apply(a, b), Remainder::apply(a, b)};
}

Value sum_from(Scalar total, const Value& numbers) {
  for (const Value& number : numbers.items()) total = apply_to_scalars<Add>(total, number.to_scalar());
  return total;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_arithmetic<Add>("aten::add");
  register_arithmetic<Subtract>("aten::sub");
  register_arithmetic<Multiply>("aten::mul");
  register_arithmetic<Divide>("aten::div");
  register_arithmetic<FloorDivide>("aten::floordiv");
  register_arithmetic<Remainder>("aten::remainder");
  register_arithmetic<Power>("aten::pow", ".Scalar_Scalar");
  register_arithmetic<Minimum>("prim::min");
  register_arithmetic<Maximum>("prim::max");
  register_op("aten::pow.int_to_int(int a, int b) -> int", &integer_power);
  register_op("aten::__round_to_zero_floordiv.int(int a, int b) -> int", &divide_toward_zero);
  register_op("aten::divmod.int(int x, int y) -> (int, int)", &divmod<int64_t>);
  register_op("aten::divmod.float(float x, float y) -> (float, float)", &divmod<double>);

  register_comparison<std::equal_to<>>("aten::eq");
  register_comparison<std::not_equal_to<>>("aten::ne");
  register_comparison<std::less<>>("aten::lt");
  register_comparison<std::less_equal<>>("aten::le");
  register_comparison<std::greater<>>("aten::gt");
  register_comparison<std::greater_equal<>>("aten::ge");

  register_op("aten::eq.bool(bool a, bool b) -> bool", [](bool a, bool b) { return a == b; });
  register_op("aten::ne.bool(bool a, bool b) -> bool", [](bool a, bool b) { return a != b; });
  register_op("aten::__not__(bool self) -> bool", [](bool self) { return !self; });
  register_bitwise<std::bit_and<int64_t>>("aten::__and__");
  register_bitwise<std::bit_or<int64_t>>("aten::__or__");
  register_bitwise<std::bit_xor<int64_t>>("aten::__xor__");
  register_op("aten::__lshift__.int(int a, int b) -> int", &shift_left);
  register_op("aten::__rshift__.int(int a, int b) -> int", &shift_right);

  register_op("aten::neg.int(int a) -> int", [](int64_t a) { return negate_int(a); });
  register_op("aten::neg.float(float a) -> float", [](double a) { return -a; });
  register_op("aten::neg.Scalar(Scalar a) -> Scalar", &negate);
  register_op("prim::abs.Scalar(Scalar a) -> Scalar", &absolute);
  register_op("prim::pos(Scalar a) -> Scalar", [](const Scalar& a) { return a.is_bool() ? Scalar(a.to_int()) : a; });

  register_op("aten::sum.int(int[] self) -> int", [](const Value& self) { return sum_from(0, self); });
  register_op("aten::sum.bool(bool[] self) -> int", [](const Value& self) { return sum_from(0, self); });
  register_op("aten::sum.float(float[] self) -> float", [](const Value& self) { return sum_from(0.0, self); });
  register_op("aten::sum.complex(complex[] self) -> complex",
              [](const Value& self) { return sum_from(Complex(), self); });

  register_op("aten::__range_length(int lo, int hi, int step) -> int", &range_length);
  register_op("aten::__derive_index(int index, int start, int step) -> int",
              [](int64_t index, int64_t start, int64_t step) { return start + index * step; });
}

}  // namespace modelrun::prims
