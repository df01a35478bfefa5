// The arithmetic of complex numbers in SIMD, in the precision that they have.

#include "backends/cpu/elementwise/tile_complex.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/tile_complex.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <Math Function, class T>
void run_tile(const TileOperand* operands, void* out, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kParts = hn::MaxLanes(hn::ScalableTag<T>());
  const TileOperand left = operands[0], right = operands[1];
  for (int64_t start = 0; start < 2 * count; start += kParts) {
    const int64_t available = 2 * count - start;
    const auto load = [&](TileOperand operand) HWY_ATTR {
      const T* from = static_cast<const T*>(operand.data) + (start & operand.index_mask);
      return load_up_to(d, from, available);
    };
    const auto a = load(left), b = load(right);
    // The product is the textbook's, as in PyTorch, and is not fused, so that z times its conjugate is real.
    const auto straight = hn::Mul(a, hn::DupEven(b)), crossed = hn::Mul(hn::Reverse2(d, a), hn::DupOdd(b));
    const auto result = Function == Math::Add ? hn::Add(a, b)
                        : Function == Math::Subtract
                            ? hn::Sub(a, b)
                            : hn::OddEven(hn::Add(straight, crossed), hn::Sub(straight, crossed));
    T* to = static_cast<T*>(out) + start;
    store_up_to(result, d, to, available);
  }
}

template <class T>
TileKernel kernel_for(Math function) {
  if (function == Math::Multiply) return run_tile<Math::Multiply, T>;
  return function == Math::Add ? run_tile<Math::Add, T> : run_tile<Math::Subtract, T>;
}

TileKernel find_complex_lane_kernel(Math function, DType compute) {
  return compute == DType::Complex64 ? kernel_for<float>(function) : kernel_for<double>(function);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(find_complex_lane_kernel);

TileKernel complex_lane_kernel(Math function, DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_complex_lane_kernel)(function, compute);
}

}  // namespace modelrun::cpu
#endif
