#include "backends/cpu/elementwise/tile_doubles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_doubles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/elementwise/tile_loop-inl.h"
#include "backends/cpu/simd/double_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula, class T>
constexpr TileKernel kernel_if_needed() {
  constexpr bool kHasFloatLanes = std::is_same_v<T, float> && is_defined_for(Formula::kFunction, kLanes);
  if constexpr (has_double_lanes(Formula::kFunction) && !kHasFloatLanes) return &run_tile<Formula, f64::Lanes, T>;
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
