// The plain loop of each function, for the kinds of number on which it has no SIMD form.

#include "backends/cpu/elementwise/tile_complex.h"
#include "backends/cpu/elementwise/tile_doubles.h"
#include "backends/cpu/elementwise/tile_integers.h"
#include "backends/scalar_formulas.h"
#include "core/base/check.h"

namespace modelrun::cpu {
namespace {

template <class Formula, class T>
void run_tile(const TileOperand* operands, void* out, int64_t count) {
  using Number = std::conditional_t<std::is_same_v<T, float>, double, T>;
  constexpr size_t kLast = traits_of(Formula::kFunction).arity - 1;
  const auto operand = [operands](size_t index) { return operands[index < kLast ? index : kLast]; };
  const auto load = [](TileOperand from, int64_t i) -> Number {
    return static_cast<const T*>(from.data)[i & from.index_mask];
  };
  const TileOperand a = operand(0), b = operand(1), c = operand(2), d = operand(3);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = static_cast<T>(Formula::of(load(a, i), load(b, i), load(c, i), load(d, i)));
  }
}

template <class Formula, class T, Domain Needed>
constexpr TileKernel kernel_if_defined() {
  constexpr bool kHasLaneKernel = (std::is_same_v<T, float> && is_defined_for(Formula::kFunction, kLanes)) ||
                                  (std::is_floating_point_v<T> && has_double_lanes(Formula::kFunction)) ||
                                  (std::is_integral_v<T> && has_integer_lanes(Formula::kFunction));
  if constexpr (is_defined_for(Formula::kFunction, Needed) && !kHasLaneKernel) return &run_tile<Formula, T>;
  return nullptr;
}

template <class T, Domain Needed>
TileKernel scalar_kernel(Math function) {
#define MODELRUN_KERNEL(Name, ...) kernel_if_defined<scalar::formula::Name, T, Needed>(),
  static constexpr TileKernel kKernels[] = {MODELRUN_FUNCTIONS(MODELRUN_KERNEL)};
#undef MODELRUN_KERNEL
  return kKernels[static_cast<size_t>(function)];
}

TileKernel find_kernel(Math function, DType compute) {
  if (is_complex(compute) && has_complex_lanes(function)) return complex_lane_kernel(function, compute);
  if (is_integral(compute) && has_integer_lanes(function)) return integer_lane_kernel(function, compute);
  switch (compute) {
    case DType::Float32:
      if (is_defined_for(function, kLanes)) return lane_kernel(function);
      return has_double_lanes(function) ? double_lane_kernel(function, compute) : scalar_kernel<float, kReal>(function);
    case DType::Float64:
      return has_double_lanes(function) ? double_lane_kernel(function, compute)
                                        : scalar_kernel<double, kReal>(function);
    case DType::Int64:
      return scalar_kernel<int64_t, kInteger>(function);
    case DType::Complex128:
      if (const TileKernel in_parts = complex_parts_kernel(function)) return in_parts;
      return scalar_kernel<scalar::Complex, kComplex>(function);
    default:
      return nullptr;
  }
}

}  // namespace

TileKernel tile_kernel(Math function, DType compute) {
  const TileKernel kernel = find_kernel(function, compute);
  MODELRUN_CHECK(kernel != nullptr, "{} is not implemented for {}", traits_of(function).name, compute);
  return kernel;
}

}  // namespace modelrun::cpu
