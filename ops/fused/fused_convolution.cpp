#include "ops/fused/fused_convolution.h"

#include <algorithm>

#include "backends/backend.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/nn/convolution.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

using Step = FusedConvolution::Step;

constexpr size_t kLargeWeightBytes = size_t{256} << 10U;

Value replay(std::span<const Step> steps, Value value, const Value& residual) {
  for (const Step& step : steps) {
    ValueList arguments(step.arguments.begin(), step.arguments.end());
    arguments[step.value_slot] = std::move(value);
    if (step.residual_slot) arguments[*step.residual_slot] = residual;
    value = (*step.op)(arguments);
    if (value.is_tuple()) value = value.items()[0];
  }
  return value;
}

bool is_like(const Value& value, const Tensor& other) {
  return value.is_tensor() && value.to_tensor().dtype() == other.dtype() &&
         value.to_tensor().device() == other.device();
}

bool takes_input(const FusedConvolution& fused, const Value& input) {
  return is_like(input, fused.weight) && input.to_tensor().dim() == fused.weight.dim() && input.to_tensor().numel() > 0;
}

Tensor empty_output(const FusedConvolution& fused, const Shape& sizes) {
  return empty_images(sizes, true, fused.weight.dtype(), fused.weight.device());
}

Tensor laid_out(const FusedConvolution& fused, const Tensor& input, const Tensor& output) {
  using Layout = FusedConvolution::Layout;
  const bool stays = fused.layout == Layout::ChannelsLast ||
                     (fused.layout == Layout::AsPyTorch && convolves_to_channels_last(input, fused.weight));
  if (stays) return output;
  // Unlike contiguous(), this also sets the strides of dimensions of size 1.
  return output.is_contiguous() ? output.as_strided(output.sizes(), contiguous_strides(output.sizes()))
                                : output.contiguous();
}

Value run_unfused(const FusedConvolution& fused, const Value& input, const Value& residual) {
  return replay(fused.steps, fused.previous ? run_unfused(*fused.previous, input, {}) : input, residual);
}

/// One call's convolutions, first to last.
class Chain {
 public:
  Chain(const FusedConvolution& last, const Shape& input_sizes) { add(last, input_sizes); }

  ConvolutionStage& last() { return stages_.back(); }

  void run(const FusedConvolution& fused, Tensor input, const Tensor& output) const {
    if (stages_.size() > 1 && backend_for(input.device()).convolution().run_chain(input, stages_, output)) return;
    for (const ConvolutionStage& stage : stages_) {
      Tensor result = &stage == &stages_.back() ? output : empty_output(fused, stage.output_sizes);
      stage.convolution->run(input, stage.epilogue, result);
      input = std::move(result);
    }
  }

 private:
  void add(const FusedConvolution& fused, const Shape& input_sizes) {
    if (fused.previous) add(*fused.previous, input_sizes);
    Shape sizes = convolution_output_sizes(fused.previous ? last().output_sizes : input_sizes, fused.weight.sizes(),
                                           fused.geometry);
    owners_.push_back(fused.scaled_weight->prepared());
    stages_.push_back({owners_.back().get(), fused.epilogue, std::move(sizes)});
  }

  CachedVector<Ref<PreparedConvolution>> owners_;
  CachedVector<ConvolutionStage> stages_;
};

void fused_convolve(Call call) {
  const auto& fused = call[1].to_opaque<const FusedConvolution>();
  if (!takes_input(fused, call[0])) {
    call.result() = run_unfused(fused, call[0], call[2]);
    return;
  }
  const bool may_overwrite_residual = call.can_overwrite(2) && !fused.previous && !fused.epilogue.residual_last;
  const Tensor& input = call[0].to_tensor();
  Chain chain(fused, input.sizes());
  const Shape& sizes = chain.last().output_sizes;
  const auto addition =
      std::ranges::find_if(fused.steps, [](const Step& step) { return step.residual_slot.has_value(); });
  const bool has_residual = addition != fused.steps.end();
  const bool adds_residual = has_residual && is_like(call[2], input) && call[2].to_tensor().sizes() == sizes;

  Epilogue& epilogue = chain.last().epilogue;
  Tensor output;
  if (adds_residual) {
    epilogue.residual = to_channels_last(call[2].to_tensor(), input.dtype());
    if (may_overwrite_residual && !epilogue.residual.is_same(input)) output = epilogue.residual;
  } else if (has_residual && !epilogue.residual_last) {
    epilogue.activation = {};
  }
  if (!output.defined()) output = empty_output(fused, sizes);
  chain.run(fused, input, output);

  if (has_residual && !adds_residual) {
    call.result() = replay({addition, fused.steps.end()}, laid_out(fused, input, output), call[2]);
  } else {
    call.result() = laid_out(fused, input, output);
  }
}

}  // namespace

ConvolutionWeight::ConvolutionWeight(Tensor weight, Tensor scale, ConvolutionGeometry geometry,
                                     std::function<void()> on_kept)
    : weight_(std::move(weight)),
      scale_(std::move(scale)),
      geometry_(std::move(geometry)),
      on_kept_(std::move(on_kept)),
      keeps_next_(weight_.nbytes() < kLargeWeightBytes || weight_.device() != Device()) {}

Ref<PreparedConvolution> ConvolutionWeight::prepared() const {
  const std::scoped_lock lock(mutex_);
  if (kept_) return kept_;
  Ref<PreparedConvolution> fresh = backend_for(weight_.device()).convolution().prepare(weight_, scale_, geometry_);
  if (std::exchange(keeps_next_, true)) {
    kept_ = fresh;
    on_kept_();
  }
  return fresh;
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::convolve(Tensor input, Any fused, Tensor? residual=None) -> Tensor", &fused_convolve,
              kAnyDevice);
}

}  // namespace modelrun
