// Gradients of the norms, each through its definition.

#include <limits>

#include "core/tensor/layout.h"
#include "ops/gradients/support.h"
#include "ops/support/promotion.h"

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

Shape all_but_channels(const Tensor& x) {
  Shape dims = dims_from(0, x.dim());
  dims.erase_at(1);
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
  const Tensor normalized =
      standardized(x.reshape({x.size(0), groups.to_int(), x.sizes().slice(1, x.dim()).product() / groups.to_int()}),
                   {2}, epsilon)
          .reshape(x.sizes());
  return affine(normalized, per_channel(weight, x), per_channel(bias, x));
}

/// Takes (input, weight, bias, batch, channels, positions, groups, epsilon), and also gives the statistics.
Value native_group_norm(Arguments a) {
  const Tensor& x = a[0].to_tensor();
  const Tensor groups = x.reshape({x.size(0), a[6].to_int(), a[4].to_int() / a[6].to_int() * a[5].to_int()});
  const Tensor centers = mean(groups, {2});
  const Tensor centered = groups - centers;
  const Tensor scales = aten("rsqrt", {mean(centered * centered, {2}) + a[7].to_scalar()});
  const Tensor normalized = (centered * scales).reshape(x.sizes());
  return Value::tuple({affine(normalized, per_channel(a[1], x), per_channel(a[2], x)), centers, scales});
}

/// Over all dimensions but one, or over all of them if that is -1.
Tensor norm_of_slices(const Tensor& x, const Value& order, int64_t dim) {
  Shape others = dims_from(0, x.dim());
  if (dim != -1) others.erase_at(wrap_dim(dim, x.dim()));
  return aten("linalg_vector_norm", {others.empty() ? x.unsqueeze(-1) : x, order, others.empty() ? Shape{-1} : others,
                                     dim != -1 && !others.empty()});
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_by_parts({"norm_except_dim"},
                  [](Arguments a) -> Value { return norm_of_slices(a[0].to_tensor(), a[1], a[2].to_int()); });
  define_by_parts({"_weight_norm"}, [](Arguments a) -> Value {
    return a[0].to_tensor() * (a[1].to_tensor() / norm_of_slices(a[0].to_tensor(), 2, a[2].to_int()));
  });
  define_by_parts({"renorm"}, [](Arguments a) -> Value {
    constexpr double kEpsilon = 1e-7;
    const Tensor& x = a[0].to_tensor();
    const Tensor norms = norm_of_slices(x, a[1], wrap_dim(a[2].to_int(), x.dim()));
    return x * aten("where.ScalarOther", {aten("gt.Scalar", {norms, a[3]}), a[3].to_scalar() / (norms + kEpsilon), 1});
  });
  define_by_parts({"layer_norm", "native_layer_norm"}, [](Arguments a) -> Value {
    const Tensor& x = a[0].to_tensor();
    return affine(standardized(x, normalized_dims(x, a[1]), a[4]), a[2], a[3]);
  });
  define_by_parts({"rms_norm"}, [](Arguments a) -> Value {
    const Tensor& x = a[0].to_tensor();
    const double smallest = real_dtype(x.dtype()) == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                                    : std::numeric_limits<float>::epsilon();
    return affine(x * aten("rsqrt", {mean(x * conjugate(x), normalized_dims(x, a[1])) +
                                     (a[3].is_none() ? smallest : a[3].to_double())}),
                  a[2], {});
  });
  define_by_parts({"batch_norm", "native_batch_norm", "_native_batch_norm_legit"}, [](Arguments a) -> Value {
    // An empty input need not have channels.
    if (a[0].to_tensor().dim() < 2) return a[0];
    return channel_norm(a, a[5].to_bool() ? std::optional(all_but_channels(a[0].to_tensor())) : std::nullopt, a[7]);
  });
  define_by_parts({"_native_batch_norm_legit.no_stats"},
                  [](Arguments a) -> Value { return channel_norm(a, all_but_channels(a[0].to_tensor()), a[5]); });
  define_by_parts({"_native_batch_norm_legit_no_training", "_batch_norm_no_update"},
                  [](Arguments a) -> Value { return channel_norm(a, std::nullopt, a[6]); });
  define_by_parts({"instance_norm"}, [](Arguments a) -> Value {
    return channel_norm(a, a[5].to_bool() ? std::optional(dims_from(2, a[0].to_tensor().dim())) : std::nullopt, a[7]);
  });
  define_by_parts({"group_norm"},
                  [](Arguments a) -> Value { return group_norm(a[0].to_tensor(), a[1], a[2], a[3], a[4]); });
  define_by_parts({"native_group_norm"}, native_group_norm);
}

}  // namespace modelrun::autograd
