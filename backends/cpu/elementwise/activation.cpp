#include "backends/cpu/gemm/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/activation.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula>
void activate_with(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride) {
  const Lanes alpha = activation.alpha;
  const Lanes beta = activation.beta;
  for (int64_t row = 0; row < rows; ++row, values += stride) {
    for (int64_t i = 0; i < columns; i += Lanes::kCount) {
      Formula::of(Lanes::load(values + i, columns - i), alpha, beta).store(values + i, columns - i);
    }
  }
}

void target_activate(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride) {
  // In the order of Activation::Kind, from Relu on.
  static constexpr decltype(&target_activate) kLoops[] = {
      activate_with<formula::Relu>,       activate_with<formula::Clamp>,    activate_with<formula::LeakyRelu>,
      activate_with<formula::Gelu>,       activate_with<formula::GeluTanh>, activate_with<formula::Silu>,
      activate_with<formula::Sigmoid>,    activate_with<formula::Tanh>,     activate_with<formula::HardSwish>,
      activate_with<formula::HardSigmoid>};
  static_assert(std::size(kLoops) == static_cast<size_t>(Activation::Kind::Hardsigmoid));
  if (activation) kLoops[static_cast<size_t>(activation.kind) - 1](activation, values, rows, columns, stride);
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(target_activate);

void activate(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(target_activate)(activation, values, rows, columns, stride);
}

}  // namespace modelrun::cpu
#endif
