// The SIMD kernel of each function that has one.

#include "backends/cpu/elementwise/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/elementwise/tile_loop-inl.h"
#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula>
constexpr TileKernel kernel_if_defined() {
  if constexpr (is_defined_for(Formula::kFunction, kLanes)) return &run_tile<Formula, Lanes, float>;
  return nullptr;
}

TileKernel find_lane_kernel(Math function) {
#define MODELRUN_KERNEL(Name, ...) kernel_if_defined<formula::Name>(),
  static constexpr TileKernel kKernels[] = {MODELRUN_FUNCTIONS(MODELRUN_KERNEL)};
#undef MODELRUN_KERNEL
  return kKernels[static_cast<size_t>(function)];
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(find_lane_kernel);

TileKernel lane_kernel(Math function) { return HWY_DYNAMIC_DISPATCH(find_lane_kernel)(function); }

}  // namespace modelrun::cpu
#endif
