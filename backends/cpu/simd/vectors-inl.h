// What the kernels of products and convolutions share. Highway includes this once for each instruction set.
#if defined(MODELRUN_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MODELRUN_VECTORS_INL_H
#undef MODELRUN_VECTORS_INL_H
#else
#define MODELRUN_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include "backends/cpu/simd/epilogue.h"
#include "backends/cpu/simd/fold-inl.h"

/// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define MODELRUN_UNROLLED _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

/// Stops the compiler from loading a value again for each instruction that uses it.
HWY_INLINE void keep_in_register([[maybe_unused]] Vector& value) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  // GCC leaves an array in memory if assembly names a member of one of its elements.
  auto raw = value.raw;
  asm("" : "+v"(raw));
  value.raw = raw;
#endif
}

HWY_INLINE Vector load_up_to(const float* source, int64_t count) { return load_up_to(kFloats, source, count); }
HWY_INLINE void store_up_to(Vector value, float* target, int64_t count) { store_up_to(value, kFloats, target, count); }

/// Adds the residual to a sum that has its bias, clamps it, and stores up to `count` floats at `offset` in `output`.
HWY_INLINE void store_sum(Vector sum, const FloatEpilogue& in_registers, float* output, int64_t offset, int64_t count) {
  if (in_registers.residual != nullptr) sum = hn::Add(sum, load_up_to(in_registers.residual + offset, count));
  const Activation& bounds = in_registers.activation;
  store_up_to(clamp_vector(sum, hn::Set(kFloats, bounds.alpha), hn::Set(kFloats, bounds.beta)), output + offset, count);
}

HWY_INLINE Vector load_bias(const FloatEpilogue& epilogue, int64_t column, int64_t count) {
  return epilogue.bias != nullptr ? load_up_to(epilogue.bias + column, count) : hn::Zero(kFloats);
}

}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
