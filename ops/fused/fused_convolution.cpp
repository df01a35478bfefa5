#include "ops/fused/fused_convolution.h"

#include "backends/backend.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/nn/convolution.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

bool takes_input(const FusedConvolution& fused, const Value& input) {
  return is_like(input, fused.weight) && input.to_tensor().dim() == fused.weight.dim() && input.to_tensor().numel() > 0;
}

Tensor empty_output(const FusedConvolution& fused, const Shape& sizes) {
  return empty_images(sizes, true, fused.weight.dtype(), fused.weight.device());
}

Tensor laid_out(const FusedConvolution& fused, const Tensor& input, const Tensor& output) {
  using Layout = FusedConvolution::Layout;
  const bool stays = fused.layout == Layout::ChannelsLast ||
                     (fused.layout == Layout::AsPyTorch && convolves_to_channels_last(input, fused.weight.values));
  if (stays) return output;
  // Unlike contiguous(), this also sets the strides of dimensions of size 1.
  return output.is_contiguous() ? output.as_strided(output.sizes(), contiguous_strides(output.sizes()))
                                : output.contiguous();
}

/// The scales of whole numbers join that of the batch norm.
Ref<PreparedConvolution> prepare(const FusedConvolution& fused) {
  const StoredWeight& weight = fused.weight;
  Tensor scale = fused.scale;
  if (weight.format.is_quantized()) {
    const Tensor own = weight.scales.to(DType::Float32).reshape({-1}).expand({weight.size(0)}).contiguous();
    scale = scale.defined() ? op<"aten::mul.Tensor">(own, scale) : own;
  }
  return backend_for(weight.device())
      .convolution()
      .prepare(weight.values.to(weight.dtype()), scale, fused.geometry, weight.rounding);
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
    owners_.push_back(fused.cache->get<PreparedConvolution>([&](bool /*is_reused*/) { return prepare(fused); }));
    stages_.push_back({owners_.back().get(), fused.epilogue, std::move(sizes)});
  }

  CachedVector<Ref<PreparedConvolution>> owners_;
  CachedVector<ConvolutionStage> stages_;
};

void fused_convolve(Call call) {
  const auto& fused = call[1].to_opaque<const FusedConvolution>();
  if (!takes_input(fused, call[0])) {
    call.result() = fused.fallback.run(call);
    return;
  }
  const bool may_overwrite_residual = call.can_overwrite(2) && !fused.previous && !fused.epilogue.residual_last;
  const Tensor& input = call[0].to_tensor();
  Chain chain(fused, input.sizes());
  const Shape& sizes = chain.last().output_sizes;
  const bool fits = is_like(call[2], input) && call[2].to_tensor().sizes() == sizes;
  Epilogue& epilogue = chain.last().epilogue;
  epilogue = fused.epilogue_with(fits ? to_channels_last(call[2].to_tensor(), input.dtype()) : Tensor());
  const bool overwrites = fits && may_overwrite_residual && !epilogue.residual.is_same(input);
  const Tensor output = overwrites ? epilogue.residual : empty_output(fused, sizes);
  chain.run(fused, input, output);
  call.result() = fused.complete(call, epilogue, laid_out(fused, input, output));
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::convolve(Tensor input, Any fused, Tensor? residual=None) -> Tensor", &fused_convolve,
              kAnyDevice);
}

}  // namespace modelrun
