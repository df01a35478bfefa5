// The scalar formulas in loops that the compiler vectorises for each instruction set.

#include "backends/cpu/elementwise/tile_integers.h"

#include "backends/scalar_formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_integers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula, class T>
void run_tile(const TileOperand* operands, void* out, int64_t count) {
  constexpr size_t kLast = traits_of(Formula::kFunction).arity - 1;
  constexpr int64_t kStep = hwy::HWY_NAMESPACE::MaxLanes(hwy::HWY_NAMESPACE::ScalableTag<T>());
  const TileOperand first = operands[0], second = operands[HWY_MIN(1, kLast)], third = operands[kLast];
  const auto at = [](TileOperand operand, int64_t i) {
    return static_cast<const T*>(operand.data) + (i & operand.index_mask);
  };
  T* const results = static_cast<T*>(out);
  int64_t start = 0;
  for (; start + kStep <= count; start += kStep) {
    const T *const a = at(first, start), *const b = at(second, start), *const c = at(third, start);
#pragma omp simd
    for (int64_t i = 0; i < kStep; ++i) results[start + i] = Formula::of(a[i], b[i], c[i]);
  }
  for (; start < count; ++start) results[start] = Formula::of(*at(first, start), *at(second, start), *at(third, start));
}

template <class Formula, class T>
constexpr TileKernel kernel_if_defined() {
  if constexpr (has_integer_lanes(Formula::kFunction)) return &run_tile<Formula, T>;
  return nullptr;
}

TileKernel find_integer_lane_kernel(Math function, DType compute) {
  return dispatch<int64_t, int32_t, uint8_t>(compute, [function]<class T>() {
#define MODELRUN_KERNEL(Name, ...) kernel_if_defined<scalar::formula::Name, T>(),
    static constexpr TileKernel kKernels[] = {MODELRUN_FUNCTIONS(MODELRUN_KERNEL)};
#undef MODELRUN_KERNEL
    return kKernels[static_cast<size_t>(function)];
  });
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(find_integer_lane_kernel);

TileKernel integer_lane_kernel(Math function, DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_integer_lane_kernel)(function, compute);
}

}  // namespace modelrun::cpu
#endif
