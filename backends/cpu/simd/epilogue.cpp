#include "backends/cpu/simd/epilogue.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/epilogue.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include "backends/cpu/simd/lanes-inl.h"
#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace modelrun::cpu::HWY_NAMESPACE {
namespace {

template <class Formula>
void apply_with(const FloatEpilogue& epilogue, float* output, OutputBlock block) {
  const Lanes alpha = epilogue.activation.alpha;
  const Lanes beta = epilogue.activation.beta;
  const float* const before = epilogue.residual_last ? nullptr : epilogue.residual;
  const float* const after = epilogue.residual_last ? epilogue.residual : nullptr;
  const auto apply = [=]<int Count>(int64_t first, int64_t step, int64_t width) HWY_ATTR {
    Vector x[Count];
    MODELRUN_UNROLLED for (int i = 0; i < Count; ++i) x[i] = load_up_to(output + first + i * step, width);
    const auto add = [&](const float* residual) HWY_ATTR {
      if (residual == nullptr) return;
      MODELRUN_UNROLLED for (int i = 0; i < Count; ++i) x[i] =
          hn::Add(x[i], load_up_to(residual + first + i * step, width));
    };
    add(before);
    MODELRUN_UNROLLED for (int i = 0; i < Count; ++i) x[i] = Formula::of(Lanes(x[i]), alpha, beta).raw;
    add(after);
    MODELRUN_UNROLLED for (int i = 0; i < Count; ++i) store_up_to(x[i], output + first + i * step, width);
  };
  // A formula is one long chain of dependent instructions, so several vectors go through it side by side.
  constexpr int kTogether = 3;
  if (block.row_stride == block.columns) block = {block.origin, 1, 0, block.rows * block.columns};
  const int64_t vectors = block.columns / kLanes;
  const bool goes_across = vectors >= std::min<int64_t>(block.rows, 4 * kTogether);
  const int64_t step = goes_across ? kLanes : block.row_stride, length = goes_across ? vectors : block.rows;
  for (int64_t line = 0; line < (goes_across ? block.rows : vectors); ++line) {
    int64_t at = block.origin + line * (goes_across ? block.row_stride : kLanes), left = length;
    for (; left >= kTogether; left -= kTogether, at += kTogether * step)
      apply.template operator()<kTogether>(at, step, kLanes);
    for (; left > 0; --left, at += step) apply.template operator()<1>(at, 0, kLanes);
  }
  for (int64_t row = 0; vectors * kLanes < block.columns && row < block.rows; ++row)
    apply.template operator()<1>(block.origin + row * block.row_stride + vectors * kLanes, 0, block.columns % kLanes);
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

void apply_epilogue(const FloatEpilogue& epilogue, float* output, OutputBlock block) {
  HWY_DYNAMIC_DISPATCH(choose_loop)(epilogue.activation.kind)(epilogue, output, block);
}

FloatOutput::FloatOutput(const Epilogue& epilogue, const Tensor& output) : epilogue_(epilogue), floats_(output) {
  if (output.dtype() == DType::Float32) return;
  const auto floats_like = [](const Tensor& tensor) { return empty_strided(tensor.sizes(), tensor.strides()); };
  epilogue_ = epilogue.map([&](const Tensor& half) { return half.defined() ? floats_like(half).copy_(half) : half; });
  floats_ = floats_like(output);
}

}  // namespace modelrun::cpu
#endif
