#include "backends/cpu/elementwise/tile_doubles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_doubles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/double_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula, class T, size_t Index>
HWY_INLINE f64::Lanes load_operand(const TileOperand* operands, int64_t start, int64_t available) {
  if constexpr (Index >= traits_of(Formula::kFunction).arity) {
    return 0.0;
  } else {
    return f64::Lanes::load(static_cast<const T*>(operands[Index].data) + (start & operands[Index].index_mask),
                            available);
  }
}

template <class Formula, class T>
void run_tile(const TileOperand* given, void* out, int64_t count) {
  // A copy, which the compiler knows that no store changes.
  TileOperand operands[traits_of(Formula::kFunction).arity];
  std::copy_n(given, std::size(operands), operands);
  for (int64_t start = 0; start < count; start += f64::Lanes::kCount) {
    const int64_t left = count - start;
    Formula::of(load_operand<Formula, T, 0>(operands, start, left), load_operand<Formula, T, 1>(operands, start, left),
                load_operand<Formula, T, 2>(operands, start, left), load_operand<Formula, T, 3>(operands, start, left))
        .store(static_cast<T*>(out) + start, left);
  }
}

template <class Formula, class T>
constexpr TileKernel kernel_if_needed() {
  constexpr bool kHasFloatLanes = std::is_same_v<T, float> && is_defined_for(Formula::kFunction, kLanes);
  if constexpr (has_double_lanes(Formula::kFunction) && !kHasFloatLanes) return &run_tile<Formula, T>;
  return nullptr;
}

template <class T>
TileKernel kernel_for(Math function) {
#define MODELRUN_KERNEL(Name, ...) kernel_if_needed<f64::formula::Name, T>(),
  static constexpr TileKernel kKernels[] = {MODELRUN_FUNCTIONS(MODELRUN_KERNEL)};
#undef MODELRUN_KERNEL
  return kKernels[static_cast<size_t>(function)];
}

TileKernel find_double_lane_kernel(Math function, DType compute) {
  return compute == DType::Float64 ? kernel_for<double>(function) : kernel_for<float>(function);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(find_double_lane_kernel);

TileKernel double_lane_kernel(Math function, DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_double_lane_kernel)(function, compute);
}

}  // namespace modelrun::cpu
#endif
