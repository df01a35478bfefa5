#include "backends/elementwise.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/windows.h"
#include "backends/gpu/stream.h"
#include "backends/reduction.h"

namespace modelrun::gpu {
namespace {

int64_t output_quads(const Tensor& output, PlaneLayout layout) {
  return output.numel() / layout.channels * divide_up(layout.channels, kQuad);
}

/// An average if there is a divisor, and otherwise a maximum.
void pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, std::optional<PoolDivisor> divisor,
          const Tensor& output, const Tensor& indices) {
  with_stream(output.device(), [&](Stream& stream) {
    dispatch<float, double, int64_t>(compute_dtype(input.dtype()), [&]<class V>() {
      stream.launch(Pool<V>{.count = output_quads(output, layout),
                            .input = stream.array(input),
                            .out = stream.array(output),
                            .indices = stream.array(indices),
                            .axes = axes,
                            .channels = layout.channels,
                            .averages = divisor.has_value(),
                            .divisor = divisor.value_or(PoolDivisor())});
    });
  });
}

class GpuPooling final : public PoolingKernels {
 public:
  void max_pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, const Tensor& output,
                const Tensor& indices) const override {
    pool(input, layout, axes, std::nullopt, output, indices);
  }

  void average_pool(const Tensor& input, PlaneLayout layout, const PoolAxes& axes, PoolDivisor divisor,
                    const Tensor& output) const override {
    // One thread would read a whole image, where a reduction shares it out.
    const auto takes_all = [](const PoolAxis& axis) { return axis.output == 1 && axis.window(0).count == axis.input; };
    if (!is_floating(input.dtype()) || !std::ranges::all_of(axes, takes_all)) {
      return pool(input, layout, axes, divisor, output, {});
    }
    const PoolBox box{axes, {axes[0].window(0), axes[1].window(0), axes[2].window(0)}};
    const Axis pixels{layout.planes, axes[0].input * axes[1].input * axes[2].input, layout.channels};
    reduction_kernels().reduce(Reduction::Sum, input, pixels, output, {static_cast<double>(box.divisor(divisor))});
  }

  void resize(const Tensor& input, PlaneLayout layout, const ResizeAxes& axes, const Tensor& output) const override {
    with_stream(output.device(), [&](Stream& stream) {
      dispatch<float, double>(compute_dtype(input.dtype()), [&]<class V>() {
        stream.launch(
            Resize<V>{output_quads(output, layout), stream.array(input), stream.array(output), axes, layout.channels});
      });
    });
  }
};

}  // namespace

const PoolingKernels& pooling_kernels() {
  static const GpuPooling instance;
  return instance;
}

}  // namespace modelrun::gpu
