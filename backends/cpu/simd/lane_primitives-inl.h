// A vector of numbers that reads like one number, and the primitives that are alike at both widths. There is no include
// guard: lanes-inl.h and double_lanes-inl.h each include this inside their namespace, after naming `Number`.

struct Lanes {
  using Tag = hn::ScalableTag<Number>;
  static constexpr int64_t kCount = hn::MaxLanes(Tag());

  HWY_INLINE Lanes(hn::Vec<Tag> vector) : raw(vector) {}
  HWY_INLINE Lanes(Number each) : raw(hn::Set(Tag(), each)) {}

  /// These two touch no more than `available` numbers, which may be floats at either width. The other lanes load as
  /// zero.
  template <class Stored>
  static HWY_INLINE Lanes load(const Stored* from, int64_t available) {
    const hn::Rebind<Stored, Tag> tag;
    const auto loaded = load_up_to(tag, from, available);
    if constexpr (std::is_same_v<Stored, Number>) {
      return loaded;
    } else {
      return hn::PromoteTo(Tag(), loaded);
    }
  }
  template <class Stored>
  HWY_INLINE void store(Stored* to, int64_t available) const {
    const hn::Rebind<Stored, Tag> tag;
    hn::Vec<decltype(tag)> stored;
    if constexpr (std::is_same_v<Stored, Number>) {
      stored = raw;
    } else {
      stored = hn::DemoteTo(tag, raw);
    }
    store_up_to(stored, tag, to, available);
  }

  hn::Vec<Tag> raw;
};

struct LaneMask {
  hn::Mask<Lanes::Tag> raw;
};

HWY_INLINE Lanes operator+(Lanes a, Lanes b) { return hn::Add(a.raw, b.raw); }
HWY_INLINE Lanes operator-(Lanes a, Lanes b) { return hn::Sub(a.raw, b.raw); }
HWY_INLINE Lanes operator*(Lanes a, Lanes b) { return hn::Mul(a.raw, b.raw); }
HWY_INLINE Lanes operator/(Lanes a, Lanes b) { return hn::Div(a.raw, b.raw); }
HWY_INLINE Lanes operator-(Lanes a) { return hn::Neg(a.raw); }
HWY_INLINE LaneMask operator==(Lanes a, Lanes b) { return {hn::Eq(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator!=(Lanes a, Lanes b) { return {hn::Not(hn::Eq(a.raw, b.raw))}; }
HWY_INLINE LaneMask operator<(Lanes a, Lanes b) { return {hn::Lt(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator<=(Lanes a, Lanes b) { return {hn::Le(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator>(Lanes a, Lanes b) { return {hn::Gt(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator&&(LaneMask a, LaneMask b) { return {hn::And(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator||(LaneMask a, LaneMask b) { return {hn::Or(a.raw, b.raw)}; }
HWY_INLINE bool all_of(LaneMask mask) { return hn::AllTrue(Lanes::Tag(), mask.raw); }

HWY_INLINE Lanes select(LaneMask condition, Lanes if_true, Lanes if_false) {
  return hn::IfThenElse(condition.raw, if_true.raw, if_false.raw);
}
HWY_INLINE Lanes multiply_add(Lanes a, Lanes b, Lanes c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
HWY_INLINE LaneMask is_nan(Lanes x) { return {hn::IsNaN(x.raw)}; }
HWY_INLINE LaneMask is_infinite(Lanes x) { return {hn::IsInf(x.raw)}; }
HWY_INLINE Lanes abs(Lanes x) { return hn::Abs(x.raw); }
HWY_INLINE Lanes maximum(Lanes a, Lanes b) { return extreme_of<Reduction::Maximum>(a.raw, b.raw); }
HWY_INLINE Lanes minimum(Lanes a, Lanes b) { return extreme_of<Reduction::Minimum>(a.raw, b.raw); }
HWY_INLINE Lanes copysign(Lanes size, Lanes sign) { return hn::CopySign(size.raw, sign.raw); }
HWY_INLINE Lanes floor(Lanes x) { return hn::Floor(x.raw); }
HWY_INLINE Lanes ceil(Lanes x) { return hn::Ceil(x.raw); }
HWY_INLINE Lanes trunc(Lanes x) { return hn::Trunc(x.raw); }
HWY_INLINE Lanes nearbyint(Lanes x) { return hn::Round(x.raw); }
HWY_INLINE Lanes sqrt(Lanes x) { return hn::Sqrt(x.raw); }
HWY_INLINE Lanes trunc_divide(Lanes a, Lanes b) { return trunc(a / b); }

/// The constant coefficient comes first. Taking them in pairs halves the chain of dependent instructions.
HWY_INLINE Lanes polynomial(Lanes /*x*/, Number constant) { return constant; }
HWY_INLINE Lanes polynomial(Lanes x, Number constant, Number linear) { return multiply_add(x, linear, constant); }
template <class... Rest>
HWY_INLINE Lanes polynomial(Lanes x, Number constant, Number linear, Number quadratic, Rest... rest) {
  return multiply_add(polynomial(x, quadratic, rest...), x * x, polynomial(x, constant, linear));
}

template <size_t Count>
HWY_INLINE Lanes polynomial(Lanes x, const Number (&coefficients)[Count]) {
  const Lanes square = x * x;
  Lanes sum =
      Count % 2 == 1 ? coefficients[Count - 1] : multiply_add(x, coefficients[Count - 1], coefficients[Count - 2]);
  constexpr int kLastPair = (Count - 1) / 2 - 1;
#pragma GCC unroll 16
  for (int pair = kLastPair; pair >= 0; --pair)
    sum = multiply_add(sum, square, multiply_add(x, coefficients[2 * pair + 1], coefficients[2 * pair]));
  return sum;
}

/// For the rare vectors that hold an argument outside the range of a SIMD formula.
template <class Function>
HWY_NOINLINE Lanes lane_by_lane(Function function, Lanes a, Lanes b) {
  Number first[Lanes::kCount];
  Number second[Lanes::kCount];
  a.store(first, Lanes::kCount);
  b.store(second, Lanes::kCount);
  for (int64_t lane = 0; lane < Lanes::kCount; ++lane) first[lane] = function(first[lane], second[lane]);
  return Lanes::load(first, Lanes::kCount);
}

/// x * 2^n, for a whole n of less than twice the largest exponent.
HWY_INLINE Lanes scale_by_power_of_two(Lanes x, Lanes n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(x.raw, n.raw);
#else
  // In two halves, because 2^n alone may not be a normal number. The sum leaves n and two biases in the low bits.
  using Limits = std::numeric_limits<Number>;
  constexpr int kFractionBits = Limits::digits - 1;
  const hn::RebindToUnsigned<Lanes::Tag> bits;
  const auto biased = hn::BitCast(bits, (n + (1 / Limits::epsilon() + 2 * (Limits::max_exponent - 1))).raw);
  const auto half = hn::ShiftRight<1>(biased);
  return x * hn::BitCast(Lanes::Tag(), hn::ShiftLeft<kFractionBits>(half)) *
         hn::BitCast(Lanes::Tag(), hn::ShiftLeft<kFractionBits>(hn::Sub(biased, half)));
#endif
}

// Each width has its own.
HWY_INLINE Lanes exp(Lanes x);
/// exp(x^2) erfc(x) for a finite x >= 0.
HWY_INLINE Lanes scaled_error_tail(Lanes x);

/// Exact for whole numbers.
HWY_INLINE Lanes exp2(Lanes x) {
  constexpr Number kBeyondRange = std::numeric_limits<Number>::max_exponent + std::numeric_limits<Number>::digits + 2;
  x = clamp_vector(x.raw, Lanes(-kBeyondRange).raw, Lanes(kBeyondRange).raw);
  const Lanes n = nearbyint(x);
  return scale_by_power_of_two(exp((x - n) * std::numbers::ln2_v<Number>), n);
}

HWY_INLINE Lanes expm1(Lanes x) { return select(abs(x) < 1, hn::Expm1(Lanes::Tag(), x.raw), exp(x) - 1); }

/// Completes a logarithm that is right only for positive, finite arguments.
HWY_INLINE Lanes with_special_logarithms(Lanes x, Lanes logarithm) {
  return select(x > 0 && x < INFINITY, logarithm, select(x == 0, -INFINITY, select(x < 0, NAN, x)));
}

HWY_INLINE Lanes log(Lanes x) { return with_special_logarithms(x, hn::Log(Lanes::Tag(), x.raw)); }

/// The quotient undoes the rounding of 1 + x.
HWY_INLINE Lanes log1p(Lanes x) {
  const Lanes sum = x + 1;
  return select(sum == 1 || x == INFINITY, x, log(sum) * (x / (sum - 1)));
}

/// Halving before the second factor keeps results just below the largest number finite.
HWY_INLINE Lanes cosh(Lanes x) {
  const Lanes root = exp(abs(x) * 0.5F);
  return multiply_add(0.5F * root, root, 0.5F / (root * root));
}

HWY_INLINE Lanes sinh(Lanes x) {
  const Lanes grown = expm1(abs(x));
  return copysign(select(abs(x) > 20, cosh(x), 0.5F * (grown + grown / (grown + 1))), x);
}

/// exp(sign x^2), with what rounding the square would lose. From 30 on, that has left every width's range.
HWY_INLINE Lanes exp_of_square(Lanes x, Lanes sign) {
  x = select(abs(x) > 30, 30, x);
  const Lanes square = x * x;
  return exp(sign * square) * multiply_add(sign, multiply_add(x, x, -square), 1);
}

HWY_INLINE Lanes erfc(Lanes x) {
  const Lanes tail = select(x == 0, 1, exp_of_square(x, -1) * scaled_error_tail(select(abs(x) > 30, 30, abs(x))));
  return select(x < 0, 2 - tail, tail);
}

HWY_INLINE Lanes scaled_erfc(Lanes x) {
  const Lanes tail = select(is_infinite(x), 0, scaled_error_tail(abs(x)));
  if (all_of(Lanes(0) <= x)) return tail;
  return select(x < 0, 2 * exp_of_square(x, 1) - tail, tail);
}

/// Highway's sine and cosine are accurate up to here.
inline constexpr Number kMaxLaneAngle = 39000;

HWY_INLINE Lanes sin(Lanes x) {
  if (HWY_LIKELY(all_of(abs(x) < kMaxLaneAngle))) return hn::Sin(Lanes::Tag(), x.raw);
  return lane_by_lane([](Number angle, Number /*unused*/) { return std::sin(angle); }, x, x);
}

HWY_INLINE Lanes cos(Lanes x) {
  if (HWY_LIKELY(all_of(abs(x) < kMaxLaneAngle))) return hn::Cos(Lanes::Tag(), x.raw);
  return lane_by_lane([](Number angle, Number /*unused*/) { return std::cos(angle); }, x, x);
}

HWY_INLINE Lanes tan(Lanes x) { return sin(x) / cos(x); }
HWY_INLINE Lanes asin(Lanes x) { return select(abs(x) <= 1, hn::Asin(Lanes::Tag(), x.raw), NAN); }
HWY_INLINE Lanes acos(Lanes x) { return select(abs(x) <= 1, hn::Acos(Lanes::Tag(), x.raw), NAN); }
HWY_INLINE Lanes atan(Lanes x) { return hn::Atan(Lanes::Tag(), x.raw); }
HWY_INLINE Lanes hypot(Lanes a, Lanes b) { return hn::Hypot(Lanes::Tag(), a.raw, b.raw); }

HWY_INLINE Lanes atan2(Lanes y, Lanes x) {
  // The sign of a zero or an infinity chooses the quadrant.
  const Lanes ratio = y / x;
  const Lanes turn = select(x < 0, copysign(std::numbers::pi_v<Number>, y), copysign(0, y));
  if (HWY_LIKELY(all_of(abs(ratio) < INFINITY && abs(x) < INFINITY))) return atan(ratio) + turn;
  return lane_by_lane([](Number a, Number b) { return std::atan2(a, b); }, y, x);
}
