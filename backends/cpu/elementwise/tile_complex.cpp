// The arithmetic of complex numbers in SIMD, in the precision that they have.

#include "backends/cpu/elementwise/tile_complex.h"

#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_complex.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/double_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <Math Function, class T>
void run_tile(const TileOperand* operands, void* out, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kParts = hn::MaxLanes(hn::ScalableTag<T>());
  const TileOperand left = operands[0], right = operands[traits_of(Function).arity - 1];
  for (int64_t start = 0; start < 2 * count; start += kParts) {
    const int64_t available = 2 * count - start;
    const auto load = [&](TileOperand operand) HWY_ATTR {
      const T* from = static_cast<const T*>(operand.data) + (start & operand.index_mask);
      return load_up_to(d, from, available);
    };
    const auto a = load(left), b = load(right);
    // The product is the textbook's, as in PyTorch, and is not fused, so that z times its conjugate is real.
    const auto straight = hn::Mul(a, hn::DupEven(b)), crossed = hn::Mul(hn::Reverse2(d, a), hn::DupOdd(b));
    const auto result = Function == Math::Conjugate     ? hn::OddEven(hn::Neg(a), a)
                        : Function == Math::MakeComplex ? hn::OddEven(hn::DupEven(b), a)
                        : Function == Math::Add         ? hn::Add(a, b)
                        : Function == Math::Subtract
                            ? hn::Sub(a, b)
                            : hn::OddEven(hn::Add(straight, crossed), hn::Sub(straight, crossed));
    T* to = static_cast<T*>(out) + start;
    store_up_to(result, d, to, available);
  }
}

template <class T>
TileKernel kernel_for(Math function) {
  if (function == Math::Conjugate) return run_tile<Math::Conjugate, T>;
  if (function == Math::MakeComplex) return run_tile<Math::MakeComplex, T>;
  if (function == Math::Multiply) return run_tile<Math::Multiply, T>;
  return function == Math::Add ? run_tile<Math::Add, T> : run_tile<Math::Subtract, T>;
}

TileKernel find_complex_lane_kernel(Math function, DType compute) {
  return compute == DType::Complex64 ? kernel_for<float>(function) : kernel_for<double>(function);
}

struct Parts {
  f64::Lanes real;
  f64::Lanes imaginary;

  /// Whether the sum of the squares has all its digits.
  HWY_INLINE bool is_moderate() const { return all_of(squares() > 1e-290 && squares() < 1e290); }
  HWY_INLINE f64::Lanes squares() const { return real * real + imaginary * imaginary; }
};

/// Nothing, where the textbook's formula would not give what the C library does.
template <Math Function>
HWY_INLINE std::optional<Parts> in_parts(Parts a, [[maybe_unused]] Parts b) {
  if constexpr (Function == Math::Abs) {
    if (a.is_moderate()) return Parts{sqrt(a.squares()), 0.0};
  } else if constexpr (Function == Math::Angle) {
    return Parts{atan2(a.imaginary, a.real), 0.0};
  } else if constexpr (Function == Math::Divide) {
    const f64::Lanes real = a.real * b.real + a.imaginary * b.imaginary,
                     imaginary = a.imaginary * b.real - a.real * b.imaginary;
    if (a.is_moderate() && b.is_moderate()) return Parts{real / b.squares(), imaginary / b.squares()};
  } else if constexpr (Function == Math::Exp) {
    if (all_of(abs(a.real) < 700.0 && abs(a.imaginary) < INFINITY))
      return Parts{exp(a.real) * cos(a.imaginary), exp(a.real) * sin(a.imaginary)};
  } else if (all_of(a.imaginary == 0.0 && abs(a.real) < INFINITY)) {
    if (Function == Math::Sin) return Parts{sin(a.real), cos(a.real) * a.imaginary};
    return Parts{cos(a.real), -sin(a.real) * a.imaginary};
  }
  return std::nullopt;
}

template <class Formula>
void run_in_parts(const TileOperand* operands, void* out, int64_t count) {
  constexpr f64::Lanes::Tag kTag;
  const TileOperand left = operands[0], right = operands[traits_of(Formula::kFunction).arity - 1];
  auto* const results = static_cast<scalar::Complex*>(out);
  for (int64_t start = 0; start < count; start += f64::Lanes::kCount) {
    const auto at = [](TileOperand operand, int64_t i) {
      return static_cast<const scalar::Complex*>(operand.data) + (i & operand.index_mask);
    };
    const auto load = [&](TileOperand operand) HWY_ATTR {
      const auto* const numbers = reinterpret_cast<const double*>(at(operand, start));
      if (operand.index_mask == 0) return Parts{numbers[0], numbers[1]};
      Parts parts{0.0, 0.0};
      hn::LoadInterleaved2(kTag, numbers, parts.real.raw, parts.imaginary.raw);
      return parts;
    };
    const int64_t end = std::min(start + f64::Lanes::kCount, count);
    const std::optional<Parts> result =
        end - start == f64::Lanes::kCount ? in_parts<Formula::kFunction>(load(left), load(right)) : std::nullopt;
    if (result)
      hn::StoreInterleaved2(result->real.raw, result->imaginary.raw, kTag, reinterpret_cast<double*>(results + start));
    for (int64_t i = start; !result && i < end; ++i) results[i] = Formula::of(*at(left, i), *at(right, i));
  }
}

template <class... Formulas>
TileKernel among(Math function) {
  TileKernel found = nullptr;
  ((found = function == Formulas::kFunction ? run_in_parts<Formulas> : found), ...);
  return found;
}

TileKernel find_complex_parts_kernel(Math function) {
  namespace of = scalar::formula;
  return among<of::Abs, of::Angle, of::Divide, of::Exp, of::Sin, of::Cos>(function);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(find_complex_lane_kernel);
HWY_EXPORT(find_complex_parts_kernel);

TileKernel complex_parts_kernel(Math function) { return HWY_DYNAMIC_DISPATCH(find_complex_parts_kernel)(function); }

TileKernel complex_lane_kernel(Math function, DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_complex_lane_kernel)(function, compute);
}

}  // namespace modelrun::cpu
#endif
