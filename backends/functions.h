#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>

namespace modelrun {

/// The kinds of number for which a function is defined.
enum Domain : uint8_t {
  kReal = 1,
  /// Real, and written with the primitives that SIMD lanes have.
  kLanes = 2 | kReal,
  kInteger = 4,
  kComplex = 8,
  kOrdered = kLanes | kInteger,
  kAnalytic = kLanes | kComplex,
  kEveryNumber = kLanes | kInteger | kComplex,
};

/// Every elementwise function, once: its name, how many of a, b, c and d it takes, its domain and its formula.
/// The operands and the result have one type, V, in which true is 1. formulas-inl.h has the longer formulas.
// clang-format off
#define MODELRUN_FUNCTIONS(X)                                                                \
  X(Add,           2, kEveryNumber,        a + b)                                            \
  X(Subtract,      2, kEveryNumber,        a - b)                                            \
  X(Multiply,      2, kEveryNumber,        a * b)                                            \
  X(MultiplyAdd,   3, kEveryNumber,        multiply_add(a, b, c))                            \
  X(Divide,        2, kAnalytic,           a / b)                                            \
  X(TruncDivide,   2, kOrdered,            trunc_divide(a, b))                               \
  X(FloorDivide,   2, kOrdered,            floor_divide(a, b))                               \
  X(Fmod,          2, kOrdered,            fmod(a, b))                                       \
  X(Remainder,     2, kOrdered,            floor_remainder(a, b))                            \
  X(Power,         2, kEveryNumber,        pow(a, b))                                        \
  X(Lerp,          3, kAnalytic,           lerp(a, b, c))                                    \
  X(Negate,        1, kEveryNumber,        -a)                                               \
  X(Abs,           1, kEveryNumber,        abs(a))                                           \
  X(Sign,          1, kOrdered,            truth<V>(a > V(0)) - truth<V>(a < V(0)))          \
  X(CopySign,      2, kLanes,              copysign(a, b))                                   \
  X(Heaviside,     2, kReal | kInteger,    select(a == V(0), b, truth<V>(a > V(0))))         \
  X(Gcd,           2, kInteger,            gcd(a, b))                                        \
  X(Equal,         2, kEveryNumber,        truth<V>(a == b))                                 \
  X(NotEqual,      2, kEveryNumber,        truth<V>(a != b))                                 \
  X(Less,          2, kOrdered,            truth<V>(a < b))                                  \
  X(LessEqual,     2, kOrdered,            truth<V>(a <= b))                                 \
  X(LogicalAnd,    2, kEveryNumber,        truth<V>(a != V(0)) * truth<V>(b != V(0)))        \
  X(LogicalOr,     2, kEveryNumber,        V(1) - truth<V>(a == V(0)) * truth<V>(b == V(0))) \
  X(LogicalXor,    2, kEveryNumber,        truth<V>(truth<V>(a == V(0)) != truth<V>(b == V(0)))) \
  X(Select,        3, kEveryNumber,        select(a != V(0), b, c))                          \
  X(BitwiseAnd,    2, kInteger,            a & b)                                            \
  X(BitwiseOr,     2, kInteger,            a | b)                                            \
  X(BitwiseXor,    2, kInteger,            a ^ b)                                            \
  X(ShiftLeft,     2, kInteger,            b < 0 || b > 63 ? V(0) : a << b)                  \
  X(ShiftRight,    2, kInteger,            a >> (b < 0 || b > 63 ? V(63) : b))               \
  X(Maximum,       2, kOrdered,            maximum(a, b))                                    \
  X(Minimum,       2, kOrdered,            minimum(a, b))                                    \
  X(MaximumNumber, 2, kOrdered,            select(a > b || is_nan(b), a, b))                 \
  X(MinimumNumber, 2, kOrdered,            select(a < b || is_nan(b), a, b))                 \
  X(Clamp,         3, kOrdered,            minimum(maximum(a, b), c))                        \
  X(IsInfinite,    1, kEveryNumber,        truth<V>(is_infinite(a)))                         \
  X(IsFinite,      1, kEveryNumber,        truth<V>(a - a == V(0)))                          \
  X(NanToNumber,   4, kLanes,              select(is_nan(a), b, select(is_infinite(a), select(a > V(0), c, d), a))) \
  X(Floor,         1, kLanes,              floor(a))                                         \
  X(Ceil,          1, kLanes,              ceil(a))                                          \
  X(Trunc,         1, kLanes,              trunc(a))                                         \
  X(Round,         1, kLanes,              nearbyint(a))                                     \
  X(Sqrt,          1, kAnalytic,           sqrt(a))                                          \
  X(Rsqrt,         1, kAnalytic,           V(1) / sqrt(a))                                   \
  X(Hypot,         2, kLanes,              hypot(a, b))                                      \
  X(Exp,           1, kAnalytic,           exp(a))                                           \
  X(Exp2,          1, kAnalytic,           exp2(a))                                          \
  X(Expm1,         1, kAnalytic,           expm1(a))                                         \
  X(Log,           1, kAnalytic,           log(a))                                           \
  X(Log1p,         1, kAnalytic,           log1p(a))                                         \
  X(Log2,          1, kAnalytic,           log2(a))                                          \
  X(Log10,         1, kAnalytic,           log10(a))                                         \
  X(LogAddExp,     2, kLanes,              log_add_exp(a, b))                                \
  X(Sin,           1, kAnalytic,           sin(a))                                           \
  X(Cos,           1, kAnalytic,           cos(a))                                           \
  X(Tan,           1, kAnalytic,           tan(a))                                           \
  X(Asin,          1, kAnalytic,           asin(a))                                          \
  X(Acos,          1, kAnalytic,           acos(a))                                          \
  X(Atan,          1, kAnalytic,           atan(a))                                          \
  X(Atan2,         2, kLanes,              atan2(a, b))                                      \
  X(Sinh,          1, kAnalytic,           sinh(a))                                          \
  X(Cosh,          1, kAnalytic,           cosh(a))                                          \
  X(Tanh,          1, kAnalytic,           tanh(a))                                          \
  X(Asinh,         1, kReal | kComplex,    asinh(a))                                         \
  X(Acosh,         1, kReal | kComplex,    acosh(a))                                         \
  X(Atanh,         1, kReal | kComplex,    atanh(a))                                         \
  X(Erf,           1, kLanes,              erf(a))                                           \
  X(Erfc,          1, kLanes,              erfc(a))                                          \
  X(ScaledErfc,    1, kLanes,              scaled_erfc(a))                                   \
  X(LogNormalCdf,  1, kReal,               log_normal_cdf(a))                                \
  X(NormalQuantile,1, kReal,               normal_quantile(a))                               \
  X(Erfinv,        1, kLanes,              erfinv(a))                                        \
  X(LogGamma,      1, kReal,               log_gamma(a))                                     \
  X(Digamma,       1, kReal,               digamma(a))                                       \
  X(BesselI0,      1, kReal,               bessel_i<0, false>(a))                            \
  X(BesselI1,      1, kReal,               bessel_i<1, false>(a))                            \
  X(BesselI0e,     1, kReal,               bessel_i<0, true>(a))                             \
  X(BesselI1e,     1, kReal,               bessel_i<1, true>(a))                             \
  X(Angle,         1, kReal | kComplex,    angle(a))                                         \
  X(Conjugate,     1, kComplex,            conj(a))                                          \
  X(MakeComplex,   2, kComplex,            V(a.real(), b.real()))                            \
  X(Relu,          1, kOrdered,            select(a < V(0), V(0), a))                        \
  X(LeakyRelu,     2, kLanes,              select(a > V(0), a, a * b))                       \
  X(Threshold,     3, kOrdered,            select(a <= b, c, a))                             \
  X(Elu,           4, kLanes,              select(a > V(0), a, expm1(a * d) * b) * c)        \
  X(Sigmoid,       1, kAnalytic,           V(1) / one_plus_exp(-a))                          \
  X(LogSigmoid,    1, kLanes,              minimum(a, V(0)) - log1p(exp(-abs(a))))           \
  X(Silu,          1, kAnalytic,           a / one_plus_exp(-a))                             \
  X(Gelu,          1, kLanes,              a * normal_cdf(a))                                \
  X(GeluTanh,      1, kLanes,              gelu_tanh(a))                                     \
  X(Mish,          1, kLanes,              mish(a))                                          \
  X(Softplus,      3, kLanes,              select(a * b > c, a, log1p(exp(a * b)) / b))      \
  X(HardSigmoid,   1, kLanes,              hard_sigmoid(a))                                  \
  X(HardSwish,     1, kLanes,              a * hard_sigmoid(a))                              \
  X(HardShrink,    2, kLanes,              select(abs(a) <= b, V(0), a))                     \
  X(SoftShrink,    2, kLanes,              select(abs(a) <= b, V(0), a - copysign(b, a)))
// clang-format on

/// Names an elementwise function.
enum class Math : uint8_t {
#define MODELRUN_ENUMERATOR(Name, ...) Name,
  MODELRUN_FUNCTIONS(MODELRUN_ENUMERATOR)
#undef MODELRUN_ENUMERATOR
};

struct FunctionTraits {
  const char* name;
  size_t arity;
  int domain;
};

/// Indexed by Math.
inline constexpr FunctionTraits kFunctionTraits[] = {
#define MODELRUN_TRAITS(Name, arity, domain, ...) {#Name, arity, domain},
    MODELRUN_FUNCTIONS(MODELRUN_TRAITS)
#undef MODELRUN_TRAITS
};

inline constexpr size_t kMaxArity = 4;

constexpr const FunctionTraits& traits_of(Math function) { return kFunctionTraits[static_cast<size_t>(function)]; }
constexpr bool is_defined_for(Math function, Domain domain) { return (traits_of(function).domain & domain) == domain; }

}  // namespace modelrun
