#include "backends/cpu/convolution/depthwise.h"
#include "backends/cpu/convolution/direct.h"
#include "backends/cpu/convolution/separable.h"
#include "backends/cpu/cpu_backend.h"

namespace modelrun::cpu {
namespace {

using convolution::DepthwiseConvolution;
using convolution::DirectConvolution;
using convolution::Filter;

class CpuConvolutionKernels final : public ConvolutionKernels {
 public:
  void convolve(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                const Epilogue& epilogue, const Tensor& output) const override {
    // Our own kernels pack a weight more slowly, which only many pixels repay.
    constexpr int64_t kPixelsWorthPacking = 1024;
    const bool packs =
        weight.size(1) == 1 || geometry.transposed || output.numel() / output.size(1) >= kPixelsWorthPacking;
    if (packs) return prepare(weight, {}, geometry, Rounding::None)->run(input, epilogue, output);
    make_onednn_convolution(Filter(weight, {}, geometry))->run(input, epilogue, output);
  }

  Ref<PreparedConvolution> prepare(const Tensor& weight, const Tensor& scale, const ConvolutionGeometry& geometry,
                                   Rounding rounding) const override {
    const Filter filter(weight, scale, geometry, rounding);
    if (DepthwiseConvolution::takes(filter)) return make_ref<DepthwiseConvolution>(filter);
    if (convolution::prefers_bfloat16(rounding, filter.weight.numel() / filter.weight.size(0), filter.group_outputs()))
      return make_bfloat16_convolution(filter);
    if (auto winograd = make_winograd_convolution(filter)) return winograd;
    if (auto winograd = make_volume_convolution(filter)) return winograd;
    // The direct kernel gives each group whole vectors, most of which narrow groups would leave empty.
    constexpr int64_t kWideGroup = 16;
    if (geometry.groups > 1 && filter.group_outputs() < kWideGroup) return make_onednn_convolution(filter);
    return make_ref<DirectConvolution>(filter);
  }

  bool run_chain(const Tensor& input, std::span<const ConvolutionStage> stages, const Tensor& output) const override {
    return convolution::run_separable(input, stages, output);
  }
};

}  // namespace

const ConvolutionKernels& convolution_kernels() {
  static const CpuConvolutionKernels kernels;
  return kernels;
}

}  // namespace modelrun::cpu
