#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/reduce.h"
#include "backends/gpu/kernels/scan.h"
#include "backends/gpu/kernels/team.h"
#include "backends/gpu/stream.h"
#include "backends/gpu/through_cpu.h"

namespace modelrun::gpu {
namespace {

/// Enough teams to occupy any GPU.
constexpr int64_t kWantedTeams = 512;
/// With fewer terms than this for each lane, a second pass costs more than it saves.
constexpr int64_t kMinTermsOfAPiece = 64;
constexpr int64_t kMinTermsOfALane = 4;

/// How many lanes share one result.
int depth_for(Axis axis) {
  const auto power_up_to = [](int64_t wanted, int64_t most) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, most))));
  };
  // A warp reads across the inner dimension where there is one.
  const int64_t most = kReduceLanes / power_up_to(axis.inner, kWarpLanes);
  return static_cast<int>(power_up_to(axis.length / kMinTermsOfALane, most));
}

/// Completes `kernel`, and runs it in one pass, or in two when the results are too few to occupy the device.
template <class V>
void launch_reduction(Stream& stream, Reduce<V> kernel) {
  const Axis axis = kernel.axis;
  const int64_t results = axis.outer * axis.inner;
  if (results == 0) return;
  kernel.depth = depth_for(axis);
  const int64_t teams = divide_up(results, kReduceLanes / kernel.depth);
  const int64_t pieces =
      std::max<int64_t>(std::min(kWantedTeams / teams, axis.length / kernel.depth / kMinTermsOfAPiece), 1);
  kernel.piece_length = divide_up(axis.length, pieces);
  if (pieces == 1) return stream.launch(kernel, {teams, kReduceLanes});

  const Tensor partial = empty({pieces, results}, dtype_of<V>(), stream.device());
  const Reduce<V> rest{.input = stream.array(partial),
                       .out = std::exchange(kernel.out, stream.array(partial)),
                       .axis = {1, pieces, results},
                       .reduction = kernel.reduction == Reduction::SumOfSquares ? Reduction::Sum : kernel.reduction,
                       .divisor = std::exchange(kernel.divisor, 1)};
  stream.launch(kernel, {teams * pieces, kReduceLanes});
  launch_reduction(stream, rest);
}

/// Completes `kernel`. A row of several pieces has their totals found and scanned first.
template <class V>
void launch_scan(Stream& stream, Scan<V> kernel) {
  const int64_t rows = kernel.axis.outer * kernel.axis.inner;
  const int64_t runs = divide_up(kernel.axis.length, kScanRun);
  const auto lanes = static_cast<int>(std::min<int64_t>(round_up(runs, kWarpLanes), kMaxScanLanes));
  kernel.pieces = divide_up(runs, lanes);
  const Grid grid{rows * kernel.pieces, lanes};
  if (kernel.pieces == 1) return stream.launch(kernel, grid);

  const Tensor totals = empty({rows, kernel.pieces}, dtype_of<V>(), stream.device());
  kernel.of_pieces = stream.array(totals);
  Scan<V> totalling = kernel;
  totalling.out = {};
  stream.launch(totalling, grid);
  launch_scan(stream, Scan<V>{.input = kernel.of_pieces,
                              .out = kernel.of_pieces,
                              .axis = {rows, kernel.pieces, 1},
                              .multiplies = kernel.multiplies});
  stream.launch(kernel, grid);
}

DType accumulator_for(DType dtype) { return is_integral(dtype) ? DType::Int64 : DType::Float64; }

class GpuReduction final : public ReductionKernels {
 public:
  void reduce(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out,
              const ReductionOptions& options) const override {
    const Tensor center = options.center != nullptr ? *options.center : Tensor();
    if (is_complex(input.dtype()) || is_complex(out.dtype())) {
      ThroughCpu trip;
      trip.kernels().reduction().reduce(reduction, trip.read(input), axis, trip.written(out),
                                        {options.divisor, center.defined() ? &trip.read(center) : nullptr});
      return trip.finish();
    }
    with_stream(out.device(), [&](Stream& stream) {
      dispatch<double, int64_t>(options.divisor == 1 ? accumulator_for(input.dtype()) : DType::Float64, [&]<class V>() {
        launch_reduction(stream, Reduce<V>{.input = stream.array(input),
                                           .out = stream.array(out),
                                           .reference = stream.array(center),
                                           .axis = axis,
                                           .reduction = reduction,
                                           .divisor = options.divisor});
      });
    });
  }

  void locate(const Tensor& input, Axis axis, const Tensor& values, const Tensor& indices) const override {
    with_stream(input.device(), [&](Stream& stream) {
      dispatch<double, int64_t>(accumulator_for(input.dtype()), [&]<class V>() {
        launch_reduction(stream, Reduce<V>{.input = stream.array(input),
                                           .out = stream.array(indices),
                                           .reference = stream.array(values),
                                           .axis = axis,
                                           .reduction = Reduction::Minimum,
                                           .locates = true});
      });
    });
  }

  void scan(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out) const override {
    if (input.numel() == 0) return;
    if (is_complex(input.dtype()) || is_complex(out.dtype())) {
      ThroughCpu trip;
      trip.kernels().reduction().scan(reduction, trip.read(input), axis, trip.written(out));
      return trip.finish();
    }
    with_stream(out.device(), [&](Stream& stream) {
      dispatch<double, int64_t>(accumulator_for(input.dtype()), [&]<class V>() {
        launch_scan(stream, Scan<V>{.input = stream.array(input),
                                    .out = stream.array(out),
                                    .axis = axis,
                                    .multiplies = reduction == Reduction::Product,
                                    .fault = stream.fault()});
      });
    });
  }
};

}  // namespace

const ReductionKernels& reduction_kernels() {
  static const GpuReduction instance;
  return instance;
}

}  // namespace modelrun::gpu
