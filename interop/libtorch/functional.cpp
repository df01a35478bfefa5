#include <fmt/format.h>
#include <modelrun/libtorch/functional.h>
#include <modelrun/operator.h>

#include <cmath>

namespace torch::nn::functional {
namespace {

using modelrun::Shape;
using modelrun::Value;
using modelrun::libtorch::Mode;

Tensor call(std::string_view name, std::initializer_list<Value> arguments) {
  return modelrun::libtorch::translated([&] { return Tensor(modelrun::call_op(name, arguments).to_tensor()); });
}

/// Its place among the modes that an operator numbers.
int64_t code_of(Mode mode, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, mode.name);
  TORCH_CHECK(found != names.end(), "this function has no mode '", mode.name, "'");
  return found - names.begin();
}

Value code_of(std::optional<ScalarType> dtype) { return IValue(dtype).native(); }

Tensor convolve(std::string_view name, const Tensor& x, const Tensor& weight, const Conv2dFuncOptions& options) {
  return call(name, {x.native(), weight.native(), options.bias().native(), Shape(options.stride()),
                     Shape(options.padding()), Shape(options.dilation()), options.groups()});
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateFuncOptions& options) {
  const int64_t dims = x.dim() - 2;
  const std::string_view mode = options.mode().name;
  TORCH_CHECK(dims >= 1 && dims <= 3, "Input Error: Only 3D, 4D and 5D input Tensors supported (got ", x.dim(), "D)");
  Value sizes = options.size();
  Value scales = options.scale_factor();
  TORCH_CHECK(sizes.is_none() != scales.is_none(), "exactly one of size and scale_factor should be defined");
  TORCH_CHECK(std::ssize((sizes.is_none() ? scales : sizes).items()) == dims, "size or scale_factor needs ", dims,
              " items");
  if (sizes.is_none() && (mode == "area" || options.recompute_scale_factor().value_or(false))) {
    Shape scaled;
    for (int64_t dim = 0; dim < dims; ++dim)
      scaled.push_back(
          Scalar(std::floor(static_cast<double>(x.size(dim + 2)) * scales.items()[dim].to_double())).toLong());
    sizes = scaled;
    scales = {};
  }
  TORCH_CHECK(!options.antialias() || (dims == 2 && (mode == "bilinear" || mode == "bicubic")),
              "Anti-alias option is only supported for bilinear and bicubic modes");
  if (mode == "area" || mode.starts_with("nearest")) {
    TORCH_CHECK(!options.align_corners(), "align_corners option can only be set with the interpolating modes");
    if (mode == "area") return call(fmt::format("aten::adaptive_avg_pool{}d", dims), {x.native(), sizes});
    const std::string_view name = mode == "nearest" ? "upsample_nearest" : "_upsample_nearest_exact";
    return call(fmt::format("aten::{}{}d.vec", name, dims), {x.native(), sizes, scales});
  }
  const int64_t mode_dims = mode == "bicubic" ? 2 : code_of(options.mode(), {"linear", "bilinear", "trilinear"}) + 1;
  TORCH_CHECK(mode_dims == dims, "Got ", x.dim(), "D input, but ", mode, " mode needs ", mode_dims + 2, "D input");
  return call(options.antialias() ? fmt::format("aten::_upsample_{}2d_aa.vec", mode)
                                  : fmt::format("aten::upsample_{}{}d.vec", mode, dims),
              {x.native(), sizes, options.align_corners().value_or(false), scales});
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleFuncOptions& options) {
  return call(
      "aten::grid_sampler",
      {x.native(), grid.native(), code_of(options.mode(), {"bilinear", "nearest", "bicubic"}),
       code_of(options.padding_mode(), {"zeros", "border", "reflection"}), options.align_corners().value_or(false)});
}

Tensor pad(const Tensor& x, const PadFuncOptions& options) {
  return call("aten::pad",
              {x.native(), options.pad(), options.mode().name, options.value() == 0 ? Value() : options.value()});
}

Tensor softmax(const Tensor& x, const SoftmaxFuncOptions& options) {
  return call("aten::softmax.int", {x.native(), options.dim(), code_of(options.dtype())});
}

Tensor log_softmax(const Tensor& x, const LogSoftmaxFuncOptions& options) {
  return call("aten::log_softmax.int", {x.native(), options.dim(), code_of(options.dtype())});
}

Tensor normalize(const Tensor& x, const NormalizeFuncOptions& options) {
  const Tensor norm = call("aten::linalg_vector_norm", {x.native(), options.p(), Shape{options.dim()}, true});
  return call("aten::div.Tensor", {x.native(), call("aten::clamp_min", {norm.native(), options.eps()}).native()});
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineSimilarityFuncOptions& options) {
  return call("aten::cosine_similarity", {a.native(), b.native(), options.dim(), options.eps()});
}

Tensor relu(const Tensor& x, const ReLUFuncOptions& options) {
  return call(options.inplace() ? "aten::relu_" : "aten::relu", {x.native()});
}

Tensor max_pool2d(const Tensor& x, const MaxPool2dFuncOptions& options) {
  return call("aten::max_pool2d", {x.native(), Shape(options.kernel_size()), Shape(options.stride()),
                                   Shape(options.padding()), Shape(options.dilation()), options.ceil_mode()});
}

Tensor avg_pool2d(const Tensor& x, const AvgPool2dFuncOptions& options) {
  return call("aten::avg_pool2d",
              {x.native(), Shape(options.kernel_size()), Shape(options.stride()), Shape(options.padding()),
               options.ceil_mode(), options.count_include_pad(), options.divisor_override()});
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Conv1dFuncOptions& options) {
  return convolve("aten::conv1d", x, weight, options);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Conv2dFuncOptions& options) {
  return convolve("aten::conv2d", x, weight, options);
}

}  // namespace torch::nn::functional
