// Gradients of pointwise operators with several operands.

#include "core/base/check.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor compare(std::string_view how, const Tensor& a, const Value& b) {
  return aten(fmt::format("{}.{}", how, b.is_tensor() ? "Tensor" : "Scalar"), {a, b});
}

/// self_sign * self + other_sign * other, where `alpha` scales the one with the minus sign, or else `other`.
Formula weighted_sum(int self_sign, int other_sign) {
  return [=](Backward& b) {
    const double alpha = b[2].to_double();
    b.give(0, [&] { return self_sign > 0 ? b.grad() : b.grad() * -alpha; });
    b.give(1, [&] { return self_sign < 0 ? b.grad() : b.grad() * (other_sign * alpha); });
  };
}

void divide(Backward& b) {
  const Value* rounding = b.find("rounding_mode");
  const bool is_rounded = rounding != nullptr && !rounding->is_none();
  b.give(0, [&] { return is_rounded ? zeros_like(b.grad()) : b.grad() / operand(b, 1); });
  b.give(1, [&] {
    return is_rounded ? zeros_like(b.grad()) : -b.grad() * (operand(b, 0) / operand(b, 1)) / operand(b, 1);
  });
}

void power(Backward& b) {
  const Tensor base = operand(b, 0);
  const Tensor exponent = operand(b, 1);
  b.give(0, [&] {
    return masked(b.grad() * exponent * aten("pow.Tensor_Tensor", {base, exponent - 1}), compare("ne", exponent, 0));
  });
  b.give(1, [&] {
    const Tensor is_sloped = aten("logical_or", {compare("ne", base, 0), compare("lt", exponent, 0)});
    return masked(b.grad() * aten("pow.Tensor_Tensor", {base, exponent}) * aten("log", {base}), is_sloped);
  });
}

/// An operand that loses by `loses` gets nothing, and a tie is shared.
Formula extremum(std::string_view loses) {
  return [loses](Backward& b) {
    const Tensor shared = aten("where.self", {compare("eq", operand(b, 0), operand(b, 1)), b.grad() / 2, b.grad()});
    for (const size_t index : {0, 1}) {
      b.give(index, [&] {
        return aten("masked_fill.Scalar", {shared, compare(loses, operand(b, index), operand(b, 1 - index)), 0});
      });
    }
  };
}

Formula clamp(std::optional<size_t> low, std::optional<size_t> high) {
  return [=](Backward& b) {
    const Tensor x = operand(b, 0);
    const Tensor lower = low && !b[*low].is_none() ? operand(b, *low) : Tensor();
    const Tensor upper = high && !b[*high].is_none() ? operand(b, *high) : Tensor();
    b.give(0, [&] {
      const Tensor above = lower.defined() ? masked(b.grad(), compare("ge", x, lower)) : b.grad();
      return upper.defined() ? masked(above, compare("le", x, upper)) : above;
    });
    // Where the bounds cross, the upper one wins.
    if (lower.defined()) {
      b.give(*low, [&] {
        const Tensor below = masked(b.grad(), compare("lt", x, lower));
        return upper.defined() ? masked(below, compare("lt", lower, upper)) : below;
      });
    }
    if (upper.defined()) {
      b.give(*high,
             [&] { return masked(b.grad(), compare("gt", lower.defined() ? aten("maximum", {x, lower}) : x, upper)); });
    }
  };
}

Formula remainder(std::string_view rounding) {
  return [rounding](Backward& b) {
    b.set(0, b.grad());
    b.give(1, [&] { return -b.grad() * aten("div.Tensor_mode", {operand(b, 0), operand(b, 1), rounding}); });
  };
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"add"}, weighted_sum(1, 1));
  define({"sub", "subtract"}, weighted_sum(1, -1));
  define({"rsub"}, weighted_sum(-1, 1));
  define({"mul", "multiply"}, [](Backward& b) {
    b.give(0, [&] { return b.grad() * operand(b, 1); });
    b.give(1, [&] { return b.grad() * operand(b, 0); });
  });
  define({"div", "divide", "true_divide"}, divide);
  define({"pow", "float_power"}, power);
  define({"remainder"}, remainder("floor"));
  define({"fmod"}, remainder("trunc"));
  define({"maximum", "max.other"}, extremum("lt"));
  define({"minimum", "min.other"}, extremum("gt"));
  define({"clamp", "clip"}, clamp(1, 2));
  define({"clamp_min"}, clamp(1, {}));
  define({"clamp_max"}, clamp({}, 1));
  define({"atan2", "arctan2"}, [](Backward& b) {
    const Tensor y = operand(b, 0);
    const Tensor x = operand(b, 1);
    const Tensor squared = x * x + y * y;
    const Tensor scaled = masked(b.grad() / squared, compare("ne", squared, 0));
    b.set(0, scaled * x);
    b.set(1, -scaled * y);
  });
  define({"hypot"}, [](Backward& b) {
    for (const size_t index : {0, 1}) b.give(index, [&] { return b.grad() * operand(b, index) / b.result(); });
  });
  define({"logaddexp"}, [](Backward& b) {
    for (const size_t index : {0, 1})
      b.give(index, [&] { return b.grad() * aten("sigmoid", {operand(b, index) - operand(b, 1 - index)}); });
  });
  define({"where"}, [](Backward& b) {
    b.give(1, [&] { return masked(b.grad(), b.tensor(0)); });
    b.give(2, [&] { return masked(b.grad(), aten("logical_not", {b[0]})); });
  });
  define({"masked_fill"}, [](Backward& b) {
    b.give(0, [&] { return masked(b.grad(), aten("logical_not", {b[1]})); });
    b.give(2, [&] { return masked(b.grad(), b.tensor(1)); });
  });
  define({"lerp"}, [](Backward& b) {
    b.give(0, [&] { return b.grad() * (1 - operand(b, 2)); });
    b.give(1, [&] { return b.grad() * operand(b, 2); });
    b.give(2, [&] { return b.grad() * (operand(b, 1) - operand(b, 0)); });
  });
  define({"addcmul"}, by_parts([](Arguments a) -> Value {
           return a[0].to_tensor() + a[1].to_tensor() * a[2].to_tensor() * a[3].to_scalar();
         }));
  define({"addcdiv"}, by_parts([](Arguments a) -> Value {
           return a[0].to_tensor() + a[1].to_tensor() / a[2].to_tensor() * a[3].to_scalar();
         }));
}

}  // namespace modelrun::autograd
