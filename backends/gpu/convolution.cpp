#include "backends/elementwise.h"
#include "backends/gpu/convolution_layout.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/convolve.h"
#include "backends/gpu/library.h"
#include "backends/gpu/through_cpu.h"
#include "backends/gpu/walks.h"
#include "backends/matmul.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"

namespace modelrun::gpu {
namespace {

Tensor aligned_channels_last(const Tensor& tensor) {
  if (is_channels_last(tensor) && is_aligned_for_library(tensor)) return tensor;
  return empty_strided(tensor.sizes(), channels_last_strides(tensor.sizes()), tensor.dtype(), tensor.device())
      .copy_(tensor);
}

/// A view or copy of a weight as [groups, outputs of a group, inputs of a group, taps].
Tensor by_group(const Tensor& weight, const ConvolutionGeometry& geometry) {
  const Tensor groups = weight.reshape({geometry.groups, weight.size(0) / geometry.groups, weight.size(1), -1});
  return geometry.transposed ? groups.transpose(1, 2) : groups;
}

Tensor scaled(const Tensor& weight, const Tensor& scale, const ConvolutionGeometry& geometry) {
  Tensor copy = empty(weight.sizes(), weight.dtype(), weight.device()).copy_(weight);
  const Tensor groups = by_group(copy, geometry);
  const Tensor factors = scale.reshape({geometry.groups, -1, 1, 1});
  elementwise_kernels().evaluate(std::array{Step{Math::Multiply}}, DType::Float32,
                                 std::array{Operand(groups), Operand(factors)}, groups);
  return copy;
}

/// A channels-last tensor as [pixels, channels].
Tensor pixel_rows(const Tensor& images) {
  return images.defined() ? images.as_strided({images.numel() / images.size(1), images.size(1)}, {images.size(1), 1})
                          : images;
}

class GpuConvolution final : public PreparedConvolution {
 public:
  GpuConvolution(const Tensor& weight, ConvolutionGeometry geometry)
      : geometry_(std::move(geometry)), weight_(is_depthwise(weight) ? weight : aligned_channels_last(weight)) {
    if (is_depthwise(weight)) depthwise_weight_ = direct_weight();
  }

  void run(const Tensor& input, const Epilogue& epilogue, const Tensor& output) const override {
    with_stream(output.device(), [&](Stream& stream) {
      if (prefers_product(output)) return run_as_product(stream, input, epilogue, output);
      const Tensor images = aligned_channels_last(input);
      const int64_t products = geometry_.transposed ? input.numel() : output.numel();
      const double flops = 2 * static_cast<double>(products) * static_cast<double>(weight_.numel()) / weight_.size(0);
      if (!depthwise_weight_.defined() && run_in_library(stream, images, epilogue, output)) {
        return note_gpu_kernel("cuDNN", flops);
      }
      run_directly(stream, images, epilogue, output);
      note_gpu_kernel("direct", flops);
    });
  }

 private:
  bool is_depthwise(const Tensor& weight) const { return weight.size(1) == 1 && weight.size(0) == geometry_.groups; }

  int64_t window_size() const { return weight_.numel() / weight_.size(0); }

  bool is_pointwise() const {
    const auto is_zero = [](int64_t padding) { return padding == 0; };
    return window_size() == weight_.size(1) && std::ranges::all_of(geometry_.padding, is_zero) &&
           std::ranges::all_of(geometry_.end_padding, is_zero);
  }

  /// Without tensor cores, cuDNN transposes its input, weight and output on every call. That is slight only beside the
  /// work on windows that are too many for the GPU's cache.
  bool prefers_product(const Tensor& output) const {
    constexpr int64_t kMaxUnfoldedFloats = int64_t{8} << 20U;
    return weight_.dtype() == DType::Float32 && current_context().precision == Precision::Highest &&
           !geometry_.transposed && geometry_.groups == 1 &&
           (is_pointwise() || output.numel() / output.size(1) <= kMaxUnfoldedFloats / window_size());
  }

  /// [pixels, taps * channels].
  Tensor windows(Stream& stream, const Tensor& input, const Tensor& output) const {
    if (is_pointwise()) {
      Shape sizes = output.sizes();
      Shape strides = input.strides();
      sizes[1] = input.size(1);
      for (size_t dim = 2; dim < sizes.size(); ++dim) strides[dim] *= sizes[dim] > 1 ? geometry_.stride[dim - 2] : 1;
      return pixel_rows(aligned_channels_last(input.as_strided(sizes, strides)));
    }
    const Tensor images = aligned_channels_last(input);
    Tensor rows = empty({output.numel() / output.size(1), window_size()}, output.dtype(), output.device());
    Unfold kernel{.input = stream.array(images), .out = stream.array(rows), .channels = input.size(1)};
    describe_axes(input, output, kernel.axes);
    const int64_t sizes[] = {divide_up(kernel.channels, kQuad), window_size() / kernel.channels, kernel.axes[2].output,
                             kernel.axes[1].output, kernel.axes[0].output * input.size(0)};
    kernel.walk.rank = kWalkRank;
    std::ranges::copy(sizes, kernel.walk.sizes);
    kernel.count = place_count(kernel.walk);
    stream.launch(kernel);
    return rows;
  }

  void run_as_product(Stream& stream, const Tensor& input, Epilogue epilogue, const Tensor& output) const {
    epilogue.residual = pixel_rows(epilogue.residual);
    const Tensor columns =
        aligned_channels_last(weight_).as_strided({window_size(), weight_.size(0)}, {1, window_size()});
    matmul_kernels().multiply(windows(stream, input, output), columns, epilogue, pixel_rows(output));
  }

  void describe_axes(const Tensor& input, const Tensor& output, std::span<ConvolutionAxis, 3> described) const {
    const size_t axes = geometry_.stride.size();
    for (size_t axis = 0; axis < axes; ++axis) {
      described[3 - axes + axis] = {input.sizes()[axis + 2], output.sizes()[axis + 2], weight_.sizes()[axis + 2],
                                    geometry_.stride[axis],  geometry_.padding[axis],  geometry_.dilation[axis]};
    }
  }

  bool run_in_library(Stream& stream, const Tensor& input, const Epilogue& epilogue, const Tensor& output) const {
    std::optional<ConvolutionProblem> problem =
        describe_convolution(output.dtype(), input.sizes(), weight_.sizes(), output.sizes(), geometry_);
    if (!problem) return false;
    problem->allow_tf32 = output.dtype() == DType::Float32 && current_context().precision != Precision::Highest;
    const auto problem_with = [&](Fusion fusion) {
      problem->fusion = fusion;
      return Problem(*problem);
    };
    return run_with_epilogue(stream, problem_with, input, weight_, epilogue, output, output.size(1));
  }

  /// [taps, inputs of a group, groups, outputs of a group].
  Tensor direct_weight() const { return by_group(weight_, geometry_).permute({3, 2, 0, 1}).contiguous(); }

  void run_directly(Stream& stream, const Tensor& input, const Epilogue& epilogue, const Tensor& output) const {
    const Tensor weight = depthwise_weight_.defined() ? depthwise_weight_ : direct_weight();
    const int64_t channels = output.size(1);
    Convolve kernel{.count = output.numel() / channels * divide_up(channels, kQuad),
                    .input = stream.array(input),
                    .weight = stream.array(weight),
                    .input_channels = input.size(1),
                    .group_inputs = weight.size(1),
                    .group_outputs = weight.size(3),
                    .transposed = geometry_.transposed,
                    .output = epilogue_output(stream, epilogue, output, channels)};
    describe_axes(input, output, kernel.axes);
    stream.launch(kernel);
  }

  const ConvolutionGeometry geometry_;
  /// Channels-last, unless there is a depthwise one.
  const Tensor weight_;
  Tensor depthwise_weight_;
};

class GpuConvolutionKernels final : public ConvolutionKernels {
 public:
  void convolve(const Tensor& input, const Tensor& weight, const ConvolutionGeometry& geometry,
                const Epilogue& epilogue, const Tensor& output) const override {
    make_ref<GpuConvolution>(weight, geometry)->run(input, epilogue, output);
  }

  Ref<PreparedConvolution> prepare(const Tensor& weight, const Tensor& scale, const ConvolutionGeometry& geometry,
                                   Rounding /*rounding*/) const override {
    Ref<PreparedConvolution> prepared;
    with_stream(weight.device(), [&](Stream& stream) {
      prepared = make_ref<GpuConvolution>(scale.defined() ? scaled(weight, scale, geometry) : weight, geometry);
      // Other threads will use it on their own streams.
      stream.finish();
    });
    return prepared;
  }
};

}  // namespace

const ConvolutionKernels& convolution_kernels() {
  static const GpuConvolutionKernels instance;
  return instance;
}

}  // namespace modelrun::gpu
