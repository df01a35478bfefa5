// The formulas of functions.h, for any number type V. There is no include guard: each kind of V includes this file
// inside its own namespace, after defining MODELRUN_FORMULA and the primitives (select, exp, ...) that it has.
// scalar_formulas.h does so for plain numbers, on a host or a GPU, and cpu/simd/lanes-inl.h for SIMD lanes.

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
MODELRUN_FORMULA V one_plus_exp(V x) {
  return V(1) + exp(x);
}

template <class V>
MODELRUN_FORMULA V gelu_tanh(V x) {
  constexpr double kLinear = -2 * 0.7978845608028654;  // The root of 2 / pi.
  constexpr double kCubic = kLinear * 0.044715;
  return x / one_plus_exp(x * multiply_add(x * x, V(kCubic), V(kLinear)));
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

template <class V>
MODELRUN_FORMULA V log_normal_cdf(V x) {
  const V t = abs(x) * V(1 / std::numbers::sqrt2);
  const V half = scaled_erfc(t) * V(0.5);
  // The exponential would magnify the rounding of a square, so it takes an exact one and the rest apart.
  const V size = minimum(abs(x), V(40));
  const V coarse = trunc(size * V(64)) * V(1.0 / 64);
  const V density = exp(V(-0.5) * coarse * coarse) * exp(V(-0.5) * (size - coarse) * (size + coarse));
  return select(x < V(0), log(half) - t * t, log1p(-half * density));
}

/// Reflects a negative argument, steps up by 10, and there uses the asymptotic series.
template <class V>
MODELRUN_FORMULA V digamma(V x) {
  const V size = select(x < V(0), V(1) - x, x);
  // The ten reciprocals, as one fraction. Each pair from the two ends has the same numerator.
  const V ends = size * (size + V(9));
  V numerator = V(1);
  V denominator = ends;
  for (int k = 1; k < 5; ++k) {
    numerator = multiply_add(numerator, ends + V(k * (9 - k)), denominator);
    denominator = denominator * (ends + V(k * (9 - k)));
  }
  const auto steps = size < V(10);
  const V far = select(steps, size + V(10), size);
  const V inverse = V(1) / far;
  const V z = inverse * inverse;
  const V tail = V(1.0 / 240) - z * (V(1.0 / 132) - z * (V(691.0 / 32760) - z * V(1.0 / 12)));
  const V series = z * (V(1.0 / 12) - z * (V(1.0 / 120) - z * (V(1.0 / 252) - z * tail)));
  const V result =
      log(far) - V(0.5) * inverse - series - select(steps, (size + size + V(9)) * numerator / denominator, V(0));
  if (all_of(x > V(0))) return result;
  const V reflected = result - V(std::numbers::pi) / tan(V(std::numbers::pi) * (x - nearbyint(x)));
  return select(x == V(0), copysign(V(INFINITY), -x),
                select(x < V(0), select(x == trunc(x), V(NAN), reflected), result));
}

/// Bessel's modified function I of order 0 or 1, times exp(-|x|) if `IsScaled`. Each series ends when its terms stop
/// counting: the power series up to 20, and from there on Hankel's, which reaches the last bit before it diverges.
template <int Order, bool IsScaled, class V>
MODELRUN_FORMULA V bessel_i(V x) {
  constexpr double kNegligible = 1e-17;
  const V size = abs(x);
  const auto is_far = size > V(20) || is_nan(x);
  const V square = select(is_far, V(0), x * x);
  V result = V(1);
  V term = V(1);
  for (int k = 1; !all_of(term <= result * V(kNegligible)); ++k) {
    term = term * (square * V(0.25 / (k * (k + Order))));
    result = result + term;
  }
  if (Order == 1) result = result * V(0.5) * size;
  if (IsScaled) result = result * exp(-size);
  if (!all_of(size <= V(20))) {
    const V inverse = select(size > V(20), V(1) / size, V(0));
    V sum = term = V(1);
    for (int k = 1; !all_of(abs(term) <= V(kNegligible)); ++k) {
      term = term * (inverse * V(((2 * k - 1) * (2 * k - 1) - 4 * Order) / (8.0 * k)));
      sum = sum + term;
    }
    sum = sum / sqrt(V(2 * std::numbers::pi) * size);
    result = select(is_far, IsScaled ? sum : sum * exp(size), result);
  }
  return Order == 0 ? result : copysign(result, x);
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
