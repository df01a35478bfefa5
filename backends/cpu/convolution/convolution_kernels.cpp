#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/cpu_backend.h"
#include "core/context.h"

namespace modelrun::cpu {
namespace {

using convolution::Filter;

class CpuConvolutionKernels final : public ConvolutionKernels {
 public:
  void convolve(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                const Epilogue& epilogue, const Tensor& output) const override {
    make_onednn_convolution(Filter(weight, {}, geometry))->run(input, epilogue, output);
  }

  Ref<PreparedConvolution> prepare(const Tensor& weight, const Tensor& scale,
                                   const ConvolutionGeometry& geometry) const override {
    count_event(&Counters::weights_packed);
    const Filter filter(weight, scale, geometry);
    if (auto depthwise = make_depthwise_convolution(filter)) return depthwise;
    if (auto winograd = make_winograd_convolution(filter)) return winograd;
    // The direct kernel gives each group whole vectors, most of which narrow groups would leave empty.
    constexpr int64_t kWideGroup = 16;
    const bool has_narrow_groups = geometry.groups > 1 && filter.group_outputs() < kWideGroup;
    return has_narrow_groups ? make_onednn_convolution(filter) : make_direct_convolution(filter);
  }
};

}  // namespace

const ConvolutionKernels& convolution_kernels() {
  static const CpuConvolutionKernels kernels;
  return kernels;
}

}  // namespace modelrun::cpu
