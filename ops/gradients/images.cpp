// Gradients of convolution, pooling and resizing.

#include <modelrun/grad_mode.h>

#include <cmath>

#include "core/base/check.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

/// One entry for each spatial dimension, from an argument that may give one for all.
Shape per_dimension(const Value* argument, size_t count, int64_t otherwise) {
  if (argument == nullptr) return Shape::filled(count, otherwise);
  const Shape given = argument->to_shape();
  return given.size() == 1 ? Shape::filled(count, given[0]) : given;
}

/// Serves every spelling of convolution, by the names of its arguments.
void convolution(Backward& b) {
  const Tensor weight = operand(b, 1);
  const size_t spatial = weight.sizes().size() - 2;
  const bool is_batched = b.sizes(0).size() == spatial + 2;
  const Value* flag = b.find("transposed");
  const bool is_transposed =
      flag != nullptr ? flag->to_bool() : b.op().schema().name.starts_with("aten::conv_transpose");
  const Shape dilation = per_dimension(b.find("dilation"), spatial, 1);
  const Value& padding = *b.find("padding");
  Tensor input = operand(b, 0);
  // "same" may pad one side more than the other, so that padding is put on here and taken off again below.
  Shape added = Shape::filled(2 * spatial, 0);
  for (size_t dim = 0; dim < spatial && padding.is_string() && padding.to_string() == "same"; ++dim) {
    const int64_t total = dilation[dim] * (weight.sizes()[dim + 2] - 1);
    added[2 * (spatial - 1 - dim)] = total / 2;
    added[2 * (spatial - 1 - dim) + 1] = total - total / 2;
  }
  if (padding.is_string()) input = aten("constant_pad_nd", {input, added});
  const auto batch = [&](const Tensor& x) { return is_batched ? x : x.unsqueeze(0); };
  const Value gradients = call_op(
      "aten::convolution_backward",
      {batch(b.grad()), batch(input), weight, Shape{batch(b.grad()).size(1)},
       per_dimension(b.find("stride"), spatial, 1), per_dimension(padding.is_string() ? nullptr : &padding, spatial, 0),
       dilation, is_transposed, per_dimension(b.find("output_padding"), spatial, 0), *b.find("groups"),
       Value::list({b.wants(0), b.wants(1), b.wants(2)})});
  b.give(0, [&] {
    for (int64_t& amount : added) amount = -amount;
    const Tensor& padded = gradients.items()[0].to_tensor();
    return (padding.is_string() ? aten("constant_pad_nd", {padded, added}) : padded).reshape(b.sizes(0));
  });
  for (const size_t index : {1, 2}) b.give(index, [&] { return gradients.items()[index].to_tensor(); });
}

/// Each of the three results is linear in two of the three tensors, and so is another convolution in each.
void convolution_of_gradients(Backward& b) {
  const auto convolve = [&](const Tensor& input, const Tensor& weight) {
    return aten("convolution", {input, weight, Value(), b[4], b[5], b[6], b[7], b[8], b[9]});
  };
  const auto go_back = [&](const Tensor& input, const Tensor& weight, size_t which) {
    const Value mask = Value::list({which == 0, which == 1, false});
    return b.op()(ValueList{b[0], input, weight, b[3], b[4], b[5], b[6], b[7], b[8], b[9], mask})
        .items()[which]
        .to_tensor();
  };
  // A result that was not asked for has no place among the gradients.
  std::array<Tensor, 3> incoming;
  for (size_t result = 0, n = 0; result < incoming.size(); n += b.saved_result(result++).forms().size()) {
    if (b.saved_result(result).is_tensor() && b.has_grad(n)) incoming[result] = b.grad(n);
  }
  b.give(0, [&] {
    Tensor total = zeros_like(b.tensor(0).detach());
    if (incoming[0].defined()) total = total + convolve(incoming[0], b.tensor(2));
    if (incoming[1].defined()) total = total + convolve(b.tensor(1), incoming[1]);
    Shape channels = Shape::filled(total.dim() - 1, 1);
    channels[0] = total.size(1);
    return incoming[2].defined() ? total + incoming[2].reshape(channels) : total;
  });
  b.give(1, [&] { return incoming[1].defined() ? go_back(b.tensor(1), incoming[1], 0) : Tensor(); });
  b.give(2, [&] { return incoming[0].defined() ? go_back(incoming[0], b.tensor(2), 1) : Tensor(); });
}

/// The digit in "max_pool2d".
size_t spatial_rank(const Backward& b) {
  const std::string& name = b.op().schema().name;
  return static_cast<size_t>(name[name.find_first_of("123")] - '0');
}

Value run_again(Backward& b, const Operator& op, const Tensor& input) {
  ValueList arguments{input};
  for (size_t index = 1; index < b.argument_count(); ++index) arguments.push_back(b[index]);
  const NoGradGuard no_grad;
  return op(arguments);
}

void max_pool(Backward& b) {
  const Tensor indices =
      b.result_count() == 2
          ? b.result(1)
          : run_again(b, get_operator(b.op().schema().name + "_with_indices"), b.tensor(0)).items()[1].to_tensor();
  const Shape& sizes = b.sizes(0);
  const size_t first = sizes.size() - spatial_rank(b);
  const int64_t planes = sizes.slice(0, first).product();
  const Shape pooled{planes, indices.sizes().slice(first, sizes.size()).product()};
  const Tensor empty_planes =
      zeros({planes, sizes.slice(first, sizes.size()).product()}, b.grad().dtype(), b.grad().device());
  b.set(0, aten("scatter_add", {empty_planes, 1, indices.reshape(pooled), b.grad().reshape(pooled)}).reshape(sizes));
}

void max_unpool(Backward& b) {
  const Shape& sizes = b.sizes(0);
  const size_t first = sizes.size() - spatial_rank(b);
  const auto planes = [&](const Tensor& x) {
    return x.reshape({sizes.slice(0, first).product(), x.sizes().slice(first, sizes.size()).product()});
  };
  b.set(0, aten("gather", {planes(b.grad()), 1, planes(b.tensor(1))}).reshape(sizes));
}

/// For a linear operator that treats each spatial axis on its own. An axis's matrix is read off the response to
/// images that are 1 in one slice across it. That response also sums the other axes' matrices, so the product of
/// all the axes is too large by the response to an image of ones, once for each axis but one.
void separable(Backward& b, size_t spatial) {
  const Shape& sizes = b.sizes(0);
  const size_t first = sizes.size() - spatial;
  const Device device = b.grad().device();
  if (b.grad().numel() == 0) return b.set(0, zeros_for(b, 0));
  Tensor gradient = b.grad().to(DType::Float64);
  double response_to_ones = 1;
  for (size_t axis = 0; axis < spatial; ++axis) {
    const int64_t length = sizes[first + axis];
    Shape identity_sizes = Shape::filled(spatial + 2, 1);
    identity_sizes[0] = identity_sizes[axis + 2] = length;
    Shape probe_sizes{length, 1};
    probe_sizes.append(sizes.slice(first, sizes.size()));
    const Tensor probes =
        aten("eye", {length, DType::Float64, Value(), device}).reshape(identity_sizes).expand(probe_sizes);
    const Tensor responses = run_again(b, b.op(), probes).to_tensor().transpose(1, static_cast<int64_t>(axis) + 2);
    const Tensor matrix = aten("sum.dim_IntList", {responses.reshape({length, responses.size(1), -1}), Shape{2}});
    response_to_ones = sum(matrix).item<double>();
    const auto dim = static_cast<int64_t>(first + axis);
    gradient = matmul(gradient.transpose(dim, -1), matrix.transpose(0, 1)).transpose(dim, -1);
  }
  b.set(0, gradient / std::pow(response_to_ones, static_cast<double>(spatial - 1)));
}

/// For regions whose bins are weighted means. As in separable(), each region's matrix for an axis is read off a
/// response.
void average_regions(Backward& b) {
  const Shape& sizes = b.sizes(0);
  const Tensor& gradient = b.grad();
  b.set(1, {});
  if (gradient.numel() == 0) return b.set(0, zeros_for(b, 0));
  const int64_t bins_apart = sizes[1] / gradient.size(1);
  const Tensor regions = b.tensor(1).detach();
  const auto weights_along = [&](int64_t dim) {
    const int64_t length = sizes[dim];
    const Tensor slices = aten("eye", {length, regions.dtype(), Value(), regions.device()})
                              .reshape({length, 1, dim == 2 ? length : 1, dim == 3 ? length : 1});
    ValueList arguments{slices.expand({length, bins_apart, sizes[2], sizes[3]}).reshape({1, -1, sizes[2], sizes[3]}),
                        aten("constant_pad_nd", {regions.narrow(1, 1, 4), Shape{1, 0}})};
    for (size_t index = 2; index < b.argument_count(); ++index) arguments.push_back(b[index]);
    const Value response = b.op()(arguments);
    return aten("sum.dim_IntList", {response.is_tuple() ? response.items()[0] : response, Shape{5 - dim}});
  };
  const Tensor rows = weights_along(2);
  const Tensor totals = aten("sum.dim_IntList", {rows, Shape{1, 2}}).unsqueeze(1);
  const Tensor images = aten("one_hot", {regions.select(1, 0).to(DType::Int64), sizes[0]});
  const TensorList factors{gradient, rows, weights_along(3), masked(images / totals, aten("ne.Scalar", {totals, 0}))};
  b.set(
      0,
      aten("einsum", {bins_apart == 1 ? "kcpq,khp,kwq,kn->nchw" : "kcpq,khp,kwq,kn->ncpqhw", factors}).reshape(sizes));
}

void max_of_regions(Backward& b) {
  const Shape& sizes = b.sizes(0);
  const Tensor choices = b.result(1).to(DType::Int64);
  const Tensor images = b.tensor(1).detach().select(1, 0).to(DType::Int64).reshape({choices.size(0), 1, 1, 1});
  const Tensor planes = images * sizes[1] + arange(sizes[1], DType::Int64, choices.device()).reshape({sizes[1], 1, 1});
  // An empty bin chose -1.
  const Tensor places = planes * (sizes[2] * sizes[3]) + aten("clamp_min", {choices, 0});
  b.set(0, aten("put", {zeros_for(b, 0), places, masked(b.grad(), aten("ge.Scalar", {choices, 0})), true}));
  b.set(1, {});
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"convolution", "_convolution", "_convolution_mode", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
          "conv_transpose2d", "conv_transpose3d"},
         saves_always<bit(0) | bit(1)>, convolution);
  // Not ps_roi_pool, whose backward in torchvision is not the derivative of its forward at the image's edge.
  define({"torchvision::roi_align", "torchvision::ps_roi_align"}, saves_always<bit(1)>, average_regions);
  define({"torchvision::roi_pool"}, saves_always<bit(1)>, max_of_regions);
  define({"conv_tbc"}, Rule::Kind::Composite);
  define({"convolution_backward"}, kSavesArguments, convolution_of_gradients);
  define({"max_pool1d", "max_pool2d", "max_pool3d", "max_pool1d_with_indices", "max_pool2d_with_indices",
          "max_pool3d_with_indices", "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"},
         kSavesArguments, max_pool);
  define({"fractional_max_pool2d", "fractional_max_pool3d"}, kSavesNothing, [](Backward& b) {
    max_pool(b);
    b.set(3, {});
  });
  define({"max_unpool2d", "max_unpool3d"}, kSavesNothing, max_unpool);
  define({"col2im"}, kSavesNothing,
         [](Backward& b) { b.set(0, aten("im2col", {b.grad(), b[2], b[3], b[4], b[5]}).reshape(b.sizes(0))); });
  define({"avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
          "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"},
         kSavesNothing, [](Backward& b) { separable(b, spatial_rank(b)); });
  define({"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "_upsample_nearest_exact1d",
          "_upsample_nearest_exact2d", "_upsample_nearest_exact3d", "upsample_linear1d", "upsample_bilinear2d",
          "upsample_trilinear3d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa",
          "_upsample_lanczos2d_aa", "__interpolate", "__upsample", "__upsample_nearest", "__upsample_bilinear"},
         kSavesNothing, [](Backward& b) { separable(b, b.sizes(0).size() - 2); });
}

}  // namespace modelrun::autograd
