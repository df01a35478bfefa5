// The SIMD kernel of each function that has one.

#include "backends/cpu/elementwise/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula, size_t Index>
HWY_INLINE Lanes load_operand(TileOperand operand, int64_t start, int64_t available) {
  if constexpr (Index >= traits_of(Formula::kFunction).arity) return 0.0F;
  return Lanes::load(static_cast<const float*>(operand.data) + (start & operand.index_mask), available);
}

template <class Formula>
void run_tile(const TileOperand* operands, void* out, int64_t count) {
  constexpr size_t kLast = traits_of(Formula::kFunction).arity - 1;
  const TileOperand a = operands[0];
  const TileOperand b = operands[HWY_MIN(1, kLast)];
  const TileOperand c = operands[HWY_MIN(2, kLast)];
  const TileOperand d = operands[kLast];
  for (int64_t start = 0; start < count; start += Lanes::kCount) {
    const int64_t left = count - start;
    Formula::of(load_operand<Formula, 0>(a, start, left), load_operand<Formula, 1>(b, start, left),
                load_operand<Formula, 2>(c, start, left), load_operand<Formula, 3>(d, start, left))
        .store(static_cast<float*>(out) + start, left);
  }
}

template <class Formula>
constexpr TileKernel kernel_if_defined() {
  if constexpr (is_defined_for(Formula::kFunction, kLanes)) return &run_tile<Formula>;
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
