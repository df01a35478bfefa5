// Gradients of the norms, each through its definition.

#include <limits>

#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor mean(const Tensor& x, const Shape& dims) { return aten("mean.dim", {x, dims, true}); }

Tensor standardized(const Tensor& x, const Shape& dims, const Value& epsilon) {
  const Tensor centered = x - mean(x, dims);
  return centered * aten("rsqrt", {mean(centered * centered, dims) + epsilon.to_scalar()});
}

Shape dims_from(int64_t first, int64_t rank) {
  Shape dims;
  for (int64_t dim = first; dim < rank; ++dim) dims.push_back(dim);
  return dims;
}

Shape normalized_dims(const Tensor& x, const Value& shape) {
  return dims_from(x.dim() - static_cast<int64_t>(shape.to_shape().size()), x.dim());
}

/// A vector with an entry for each channel of `x`, shaped to broadcast. None stays None.
Value per_channel(const Value& vector, const Tensor& x) {
  Shape sizes = Shape::filled(x.dim() - 1, 1);
  sizes[0] = x.size(1);
  return vector.is_none() ? vector : vector.to_tensor().reshape(sizes);
}

Tensor affine(const Tensor& x, const Value& weight, const Value& bias) {
  const Tensor scaled = weight.is_none() ? x : x * weight.to_tensor();
  return bias.is_none() ? scaled : scaled + bias.to_tensor();
}

/// `a` starts with input, weight, bias, running mean and running variance. With `dims`, the input's own are used.
Tensor channel_norm(Arguments a, const std::optional<Shape>& dims, const Value& epsilon) {
  const Tensor& x = a[0].to_tensor();
  const Tensor normalized = dims ? standardized(x, *dims, epsilon)
                                 : (x - per_channel(a[3], x).to_tensor()) *
                                       aten("rsqrt", {per_channel(a[4], x).to_tensor() + epsilon.to_scalar()});
  return affine(normalized, per_channel(a[1], x), per_channel(a[2], x));
}

Tensor group_norm(const Tensor& x, const Value& groups, const Value& weight, const Value& bias, const Value& epsilon) {
  const Tensor normalized = standardized(x.reshape({x.size(0), groups.to_int(), -1}), {2}, epsilon).reshape(x.sizes());
  return affine(normalized, per_channel(weight, x), per_channel(bias, x));
}

}  // namespace

MODELRUN_GRADIENTS() {
  define({"layer_norm", "native_layer_norm"}, by_parts([](Arguments a) -> Value {
           const Tensor& x = a[0].to_tensor();
           return affine(standardized(x, normalized_dims(x, a[1]), a[4]), a[2], a[3]);
         }));
  define({"rms_norm"}, by_parts([](Arguments a) -> Value {
           const Tensor& x = a[0].to_tensor();
           const double smallest = x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                               : std::numeric_limits<float>::epsilon();
           return affine(x * aten("rsqrt", {mean(x * x, normalized_dims(x, a[1])) +
                                            (a[3].is_none() ? smallest : a[3].to_double())}),
                         a[2], {});
         }));
  define({"batch_norm", "native_batch_norm"}, by_parts([](Arguments a) -> Value {
           Shape all_but_channels = dims_from(0, a[0].to_tensor().dim());
           all_but_channels.erase_at(1);
           return channel_norm(a, a[5].to_bool() ? std::optional(all_but_channels) : std::nullopt, a[7]);
         }));
  define({"_native_batch_norm_legit_no_training", "_batch_norm_no_update"},
         by_parts([](Arguments a) -> Value { return channel_norm(a, std::nullopt, a[6]); }));
  define({"instance_norm"}, by_parts([](Arguments a) -> Value {
           return channel_norm(a, a[5].to_bool() ? std::optional(dims_from(2, a[0].to_tensor().dim())) : std::nullopt,
                               a[7]);
         }));
  define({"group_norm"},
         by_parts([](Arguments a) -> Value { return group_norm(a[0].to_tensor(), a[1], a[2], a[3], a[4]); }));
  define({"native_group_norm"},
         by_parts([](Arguments a) -> Value { return group_norm(a[0].to_tensor(), a[6], a[1], a[2], a[7]); }));
}

}  // namespace modelrun::autograd
