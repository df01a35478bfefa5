#include "backends/cpu/simd/epilogue.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/epilogue.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula>
void apply_with(const FloatEpilogue& epilogue, float* output, int64_t origin, std::span<const int64_t> rows,
                int64_t columns) {
  const Lanes alpha = epilogue.activation.alpha;
  const Lanes beta = epilogue.activation.beta;
  const float* const before = epilogue.residual_last ? nullptr : epilogue.residual;
  const float* const after = epilogue.residual_last ? epilogue.residual : nullptr;
  for (const int64_t row : rows) {
    for (int64_t at = origin + row, left = columns; left > 0; at += Lanes::kCount, left -= Lanes::kCount) {
      Lanes x = Lanes::load(output + at, left);
      if (before != nullptr) x = x + Lanes::load(before + at, left);
      x = Formula::of(x, alpha, beta);
      if (after != nullptr) x = x + Lanes::load(after + at, left);
      x.store(output + at, left);
    }
  }
}

decltype(&apply_epilogue) choose_loop(Activation::Kind kind) {
#define MODELRUN_LOOP(Name, ...) apply_with<formula::Name>,
  // No activation is a clamp without bounds.
  static constexpr std::array kLoops{apply_with<formula::Clamp>, MODELRUN_ACTIVATIONS(MODELRUN_LOOP)};
#undef MODELRUN_LOOP
  return kLoops[static_cast<size_t>(kind)];
}

}  // namespace
}  // namespace modelrun::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace modelrun::cpu {

HWY_EXPORT(choose_loop);

void apply_epilogue(const FloatEpilogue& epilogue, float* output, int64_t origin, std::span<const int64_t> rows,
                    int64_t columns) {
  HWY_DYNAMIC_DISPATCH(choose_loop)(epilogue.activation.kind)(epilogue, output, origin, rows, columns);
}

FloatOutput::FloatOutput(const Epilogue& epilogue, const Tensor& output) : epilogue_(epilogue), floats_(output) {
  if (output.dtype() == DType::Float32) return;
  const auto floats_like = [](const Tensor& tensor) { return empty_strided(tensor.sizes(), tensor.strides()); };
  epilogue_ = epilogue.map([&](const Tensor& half) { return half.defined() ? floats_like(half).copy_(half) : half; });
  floats_ = floats_like(output);
}

}  // namespace modelrun::cpu
#endif
