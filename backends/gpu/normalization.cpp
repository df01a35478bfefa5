#include "backends/elementwise.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/rows.h"
#include "backends/gpu/stream.h"

namespace modelrun::gpu {
namespace {

class GpuNormalization final : public NormalizationKernels {
 public:
  void softmax(Softmax kind, const Tensor& input, int64_t length, const Tensor& out) const override {
    with_stream(out.device(), [&](Stream& stream) {
      stream.launch(SoftmaxRows{stream.array(input), stream.array(out), length, kind},
                    {input.numel() / length, row_lanes(length)});
    });
  }

  void normalize_rows(const RowNormalization& problem) const override {
    with_stream(problem.out.device(), [&](Stream& stream) {
      dispatch<float, double>(compute_dtype(problem.input.dtype()), [&]<class V>() {
        stream.launch(NormalizeRows<V>{.input = stream.array(problem.input),
                                       .out = stream.array(problem.out),
                                       .weight = stream.array(problem.weight),
                                       .bias = stream.array(problem.bias),
                                       .residual = stream.array(problem.residual),
                                       .sum = stream.array(problem.sum),
                                       .mean = stream.array(problem.mean),
                                       .inverse_deviation = stream.array(problem.inverse_deviation),
                                       .length = problem.length,
                                       .centered = problem.centered,
                                       .epsilon = static_cast<V>(problem.epsilon)},
                      {problem.input.numel() / problem.length, row_lanes(problem.length)});
      });
    });
  }
};

}  // namespace

const NormalizationKernels& normalization_kernels() {
  static const GpuNormalization instance;
  return instance;
}

}  // namespace modelrun::gpu
