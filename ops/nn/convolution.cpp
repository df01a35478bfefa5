#include "ops/nn/convolution.h"

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/linalg/matmul.h"
#include "ops/vision/image_planes.h"

namespace modelrun {
namespace {

constexpr Trait kConvolves = Trait::Convolves | Trait::KeepsDtype;

using OptionalTensor = std::optional<Tensor>;

DType common_dtype(DType dtype, const Tensor& operand, std::string_view name) {
  const std::optional<DType> common = product_dtype(dtype, operand.dtype());
  MODELRUN_CHECK(common, "Input type ({}) and {} type ({}) should be the same", dtype, name, operand.dtype());
  MODELRUN_CHECK(common != DType::Bool, "convolution is not implemented for bool");
  return *common;
}

void convolve_into(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvolutionGeometry& geometry,
                   const Tensor& output) {
  if (has_convolution_kernel(output.dtype(), geometry)) {
    const Tensor target =
        is_channels_last(output) ? output : empty_images(output.sizes(), true, output.dtype(), output.device());
    backend_for(output.device()).convolution().convolve(input, weight, geometry, {.bias = bias}, target);
    if (!target.is_same(output)) output.copy_(target);
  } else if (is_half(output.dtype())) {
    const auto widen = [](const Tensor& tensor) { return tensor.defined() ? tensor.to(DType::Float32) : tensor; };
    output.copy_(convolve(widen(input), widen(weight), widen(bias), geometry));
  } else {
    convolve_by_matmul(input, weight, geometry, output);
    if (bias.defined()) invoke<"aten::add_.Tensor">(output.transpose(1, -1), bias);
  }
}

/// conv2d() and its like, which also take an image with no batch dimension.
Tensor convolve_image(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                      const ConvolutionGeometry& geometry, int64_t axes) {
  MODELRUN_CHECK(input.dim() == axes + 1 || input.dim() == axes + 2,
                 "Expected {}D (unbatched) or {}D (batched) input to conv{}{}d, but got input of size: {}", axes + 1,
                 axes + 2, geometry.transposed ? "_transpose" : "", axes, input.sizes());
  if (input.dim() == axes + 2) return convolve(input, weight, bias.value_or(Tensor()), geometry);
  return convolve(input.unsqueeze(0), weight, bias.value_or(Tensor()), geometry).squeeze(0);
}

Tensor convolution(const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
                   const Shape& padding, const Shape& dilation, bool transposed, const Shape& output_padding,
                   int64_t groups) {
  return convolve(input, weight, bias.value_or(Tensor()),
                  convolution_geometry(weight.sizes(), stride, padding, dilation, transposed, output_padding, groups));
}

/// For operators that add hints for cuDNN to convolution()'s arguments.
void convolution_ignoring_hints(Call call) { detail::Adapter<decltype(&convolution)>::invoke(convolution, call); }

/// The convolution that takes a gradient for the output back to the input.
ConvolutionGeometry adjoint(ConvolutionGeometry geometry, const Shape& input_sizes, const Shape& weight_sizes,
                            const Shape& output_sizes) {
  geometry.transposed = !geometry.transposed;
  for (size_t axis = 0; geometry.transposed && axis < geometry.stride.size(); ++axis) {
    const int64_t covered = (output_sizes[axis + 2] - 1) * geometry.stride[axis] +
                            (weight_sizes[axis + 2] - 1) * geometry.dilation[axis] + 1;
    geometry.end_padding[axis] = covered - geometry.padding[axis] - input_sizes[axis + 2];
  }
  return geometry;
}

std::tuple<Tensor, Tensor, Tensor> convolution_backward(const Tensor& gradient, const Tensor& input,
                                                        const Tensor& weight, const Value& /*bias_sizes*/,
                                                        const Shape& stride, const Shape& padding,
                                                        const Shape& dilation, bool transposed,
                                                        const Shape& output_padding, int64_t groups,
                                                        const Value& output_mask) {
  const std::span<const Value> wanted = output_mask.items();
  MODELRUN_CHECK(wanted.size() == 3, "output_mask must have 3 entries, but has {}", wanted.size());
  const ConvolutionGeometry geometry =
      convolution_geometry(weight.sizes(), stride, padding, dilation, transposed, output_padding, groups);
  const Shape sizes = convolution_output_sizes(input.sizes(), weight.sizes(), geometry);
  MODELRUN_CHECK(gradient.sizes() == sizes, "Expected grad_output of size {}, but got {}", sizes, gradient.sizes());
  const DType dtype = common_dtype(common_dtype(input.dtype(), weight, "weight"), gradient, "grad_output");
  MODELRUN_CHECK(is_floating(dtype) || is_complex(dtype), "convolution_backward is not implemented for {}", dtype);

  const bool channels_last = convolves_to_channels_last(input, weight);
  const auto laid_out = [&](const Tensor& result) {
    return channels_last ? to_channels_last(result, dtype) : result.contiguous();
  };
  const ConvolutionGeometry reverse = adjoint(geometry, input.sizes(), weight.sizes(), sizes);
  Tensor for_input;
  Tensor for_weight;
  Tensor for_bias;
  if (wanted[0].to_bool()) {
    for_input = gradient.numel() == 0 ? zeros(input.sizes(), dtype, input.device())
                                      : laid_out(convolve(gradient.to(dtype), weight, {}, reverse));
  }
  if (wanted[1].to_bool()) {
    const Tensor& windowed = transposed ? gradient : input;
    const Tensor& pointwise = transposed ? input : gradient;
    for_weight = laid_out(convolution_weight_gradient(pointwise, windowed.to(dtype), weight.sizes(), geometry));
  }
  if (wanted[2].to_bool()) {
    Shape summed{0};
    for (int64_t dim = 2; dim < gradient.dim(); ++dim) summed.push_back(dim);
    for_bias = op<"aten::sum.dim_IntList">(gradient, summed);
  }
  return {for_input, for_weight, for_bias};
}

/// conv1d(), conv_transpose1d() and the others with `axes` spatial dimensions.
void register_for_axes(int64_t axes) {
  // Only images and volumes can be channels-last.
  const OperatorOptions options = any_device(axes == 1 ? kConvolves | Trait::SetsStrides : kConvolves);
  const std::string ones = Shape::filled(axes, 1).str();
  const std::string zeros = Shape::filled(axes, 0).str();
  const std::string start =
      fmt::format("(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{}] stride={}, ", axes, ones);
  const std::string padding = fmt::format("SymInt[{}] padding={}", axes, zeros);
  const std::string dilation = fmt::format("SymInt[{}] dilation={}", axes, ones);
  register_op(
      fmt::format("aten::conv{}d{}{}, {}, SymInt groups=1) -> Tensor", axes, start, padding, dilation),
      [axes](const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
             const Shape& padding, const Shape& dilation, int64_t groups) {
        return convolve_image(input, weight, bias,
                              convolution_geometry(weight.sizes(), stride, padding, dilation, false, {0}, groups),
                              axes);
      },
      options);
  register_op(
      fmt::format("aten::conv{}d.padding{}str padding=\"valid\", {}, SymInt groups=1) -> Tensor", axes, start,
                  dilation),
      [axes](const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
             std::string_view padding, const Shape& dilation, int64_t groups) {
        return convolve_image(input, weight, bias,
                              convolution_geometry(weight.sizes(), stride, padding, dilation, groups), axes);
      },
      options);
  register_op(
      fmt::format("aten::conv_transpose{}d{}{}{}, SymInt[{}] output_padding={}, SymInt groups=1, {}) -> Tensor", axes,
                  axes == 1 ? "" : ".input", start, padding, axes, zeros, dilation),
      [axes](const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
             const Shape& padding, const Shape& output_padding, int64_t groups, const Shape& dilation) {
        return convolve_image(
            input, weight, bias,
            convolution_geometry(weight.sizes(), stride, padding, dilation, true, output_padding, groups), axes);
      },
      options);
}

}  // namespace

bool convolves_to_channels_last(const Tensor& input, const Tensor& weight) {
  return input.dim() > 3 && input.numel() > 0 && (prefers_channels_last(input) || prefers_channels_last(weight));
}

Tensor convolve(const Tensor& input, const Tensor& weight, const Tensor& bias, const ConvolutionGeometry& geometry) {
  const Shape sizes = convolution_output_sizes(input.sizes(), weight.sizes(), geometry);
  DType dtype = common_dtype(input.dtype(), weight, "weight");
  if (bias.defined()) {
    const int64_t channels = convolution_output_channels(weight.sizes(), geometry);
    MODELRUN_CHECK(bias.sizes() == Shape{channels},
                   "Given weight of size {}, expected bias to be 1-dimensional with {} elements, but got bias of size "
                   "{} instead",
                   weight.sizes(), channels, bias.sizes());
    dtype = common_dtype(dtype, bias, "bias");
  }
  Tensor output = empty_images(sizes, convolves_to_channels_last(input, weight), dtype, input.device());
  if (output.numel() == 0) return output;
  convolve_into(input.to(dtype), weight.to(dtype), bias.defined() ? bias.to(dtype).contiguous() : bias, geometry,
                output);
  return output;
}

MODELRUN_BUILTIN_OPERATORS() {
  for (int64_t axes = 1; axes <= 3; ++axes) register_for_axes(axes);
  register_op(
      "aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
      "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> Tensor",
      &convolution, any_device(kConvolves));
  register_op(
      "aten::_convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
      "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, bool benchmark, "
      "bool deterministic, bool cudnn_enabled, bool allow_tf32) -> Tensor",
      &convolution_ignoring_hints, any_device(kConvolves));
  register_op(
      "aten::_convolution.deprecated(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
      "SymInt[] dilation, bool transposed, int[] output_padding, SymInt groups, bool benchmark, bool deterministic, "
      "bool cudnn_enabled) -> Tensor",
      &convolution_ignoring_hints, any_device(kConvolves));
  register_op(
      "aten::conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor",
      [](const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t pad) {
        // Time, batch, channels.
        return op<"aten::conv1d">(input.permute({1, 2, 0}), weight.permute({2, 1, 0}), bias, Shape{1}, Shape{pad})
            .permute({2, 0, 1})
            .contiguous();
      },
      kAnyDevice);
  register_op(
      "aten::_convolution_mode(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, str padding, "
      "SymInt[] dilation, SymInt groups) -> Tensor",
      [](const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
         std::string_view padding, const Shape& dilation, int64_t groups) {
        return convolve(input, weight, bias.value_or(Tensor()),
                        convolution_geometry(weight.sizes(), stride, padding, dilation, groups));
      },
      any_device(kConvolves));
  register_op(
      "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
      "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, "
      "bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      &convolution_backward, kAnyDevice);
}

}  // namespace modelrun
