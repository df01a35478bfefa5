// The formulas of functions.h, for any number type V. There is no include guard: each kind of V includes this file
// inside its own namespace, after defining MODELRUN_FORMULA and the primitives (select, exp, ...) that it has.
// scalar_formulas.h does so for plain numbers, on a host or a GPU, and cpu/lanes-inl.h for SIMD lanes.

template <class V, class Condition>
MODELRUN_FORMULA V truth(Condition condition) {
  return select(condition, V(1), V(0));
}

/// NaN if either is.
template <class V>
MODELRUN_FORMULA V maximum(V a, V b) {
  return select(a < b || is_nan(b), b, a);
}

template <class V>
MODELRUN_FORMULA V minimum(V a, V b) {
  return select(a > b || is_nan(b), b, a);
}

/// Whether a remainder of truncating division has the wrong sign for Python's.
template <class V>
MODELRUN_FORMULA auto opposes(V rest, V divisor) {
  return (rest < V(0) && divisor > V(0)) || (rest > V(0) && divisor < V(0));
}

/// Python's `%`, which has the sign of the divisor.
template <class V>
MODELRUN_FORMULA V floor_remainder(V a, V b) {
  const V rest = fmod(a, b);
  return select(opposes(rest, b), rest + b, rest);
}

/// Python's `//` on floats. floor(a / b) is one too many when the quotient rounds up to a whole number.
template <class V>
MODELRUN_FORMULA V floor_divide(V a, V b) {
  const V rest = fmod(a, b);
  const V whole = nearbyint((a - rest) / b) - truth<V>(opposes(rest, b));
  return select(b == V(0), a / b, select(whole == V(0), copysign(V(0), a / b), whole));
}

/// Measured from the nearer end, so that a weight of 1 gives exactly `end`.
template <class V>
MODELRUN_FORMULA V lerp(V start, V end, V weight) {
  const auto near_start = abs(weight) < 0.5F;
  return multiply_add(select(near_start, weight, weight - V(1)), end - start, select(near_start, start, end));
}

template <class V>
MODELRUN_FORMULA V log_add_exp(V a, V b) {
  return select(a == b && is_infinite(a), a, maximum(a, b) + log1p(exp(-abs(a - b))));
}

/// (1 + tanh(u)) / 2 is the sigmoid of 2u.
template <class V>
MODELRUN_FORMULA V gelu_tanh(V x) {
  constexpr double kLinear = -2 * 0.7978845608028654;  // The root of 2 / pi.
  constexpr double kCubic = kLinear * 0.044715;
  return x / (V(1) + exp(x * multiply_add(x * x, V(kCubic), V(kLinear))));
}

/// tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). Beyond 20 that rounds to 1, and n would overflow.
template <class V>
MODELRUN_FORMULA V mish(V x) {
  const V e = exp(minimum(x, V(20)));
  const V n = e * (e + V(2));
  return x * (n / (n + V(2)));
}

template <class V>
MODELRUN_FORMULA V hard_sigmoid(V x) {
  return minimum(maximum(x + V(3), V(0)), V(6)) * V(1.0 / 6);
}

/// formula::Gelu::of(x) is the function of that name.
namespace formula {
#define MODELRUN_DEFINE_FORMULA(Name, arity, domain, ...)                                       \
  struct Name {                                                                                 \
    static constexpr Math kFunction = Math::Name;                                               \
    template <class V>                                                                          \
    static MODELRUN_FORMULA V of(V a, [[maybe_unused]] V b = V(0), [[maybe_unused]] V c = V(0), \
                                 [[maybe_unused]] V d = V(0)) {                                 \
      return V(__VA_ARGS__);                                                                    \
    }                                                                                           \
  };
MODELRUN_FUNCTIONS(MODELRUN_DEFINE_FORMULA)
#undef MODELRUN_DEFINE_FORMULA
}  // namespace formula
