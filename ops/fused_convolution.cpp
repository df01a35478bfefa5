#include "ops/fused_convolution.h"

#include <algorithm>

#include "core/builtin.h"
#include "core/layout.h"
#include "ops/convolution.h"
#include "ops/image_planes.h"

namespace modelrun {
namespace {

using Step = FusedConvolution::Step;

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

void fused_convolve(Call call) {
  const auto& fused = call[1].to_opaque<const FusedConvolution>();
  if (!takes_input(fused, call[0])) {
    call.result() = replay(fused.steps, call[0], call[2]);
    return;
  }
  const bool may_overwrite_residual = call.can_overwrite(2);
  const Tensor& input = call[0].to_tensor();
  const Shape sizes = convolution_output_sizes(input.sizes(), fused.weight.sizes(), fused.geometry);
  const auto addition =
      std::ranges::find_if(fused.steps, [](const Step& step) { return step.residual_slot.has_value(); });
  const bool has_residual = addition != fused.steps.end();
  const bool adds_residual = has_residual && is_like(call[2], input) && call[2].to_tensor().sizes() == sizes;

  Epilogue epilogue = fused.epilogue;
  Tensor output;
  if (adds_residual) {
    epilogue.residual = to_channels_last(call[2].to_tensor(), input.dtype());
    if (may_overwrite_residual && !epilogue.residual_last && !epilogue.residual.is_same(input))
      output = epilogue.residual;
  } else if (has_residual && !epilogue.residual_last) {
    epilogue.activation = {};
  }
  if (!output.defined()) output = empty_output(fused, sizes);
  fused.prepared->run(input, epilogue, output);

  if (has_residual && !adds_residual) {
    call.result() = replay({addition, fused.steps.end()}, laid_out(fused, input, output), call[2]);
  } else {
    call.result() = laid_out(fused, input, output);
  }
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::convolve(Tensor input, Any fused, Tensor? residual=None) -> Tensor", &fused_convolve,
              {.any_device = true});
}

}  // namespace modelrun
