// Integrals and derivatives of sampled functions, composed of other operators.

#include <modelrun/tensor_math.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"

namespace modelrun {
namespace {

/// Python's `samples[start:stop]` along one dimension.
Tensor part(const Tensor& samples, int64_t dim, int64_t start, std::optional<int64_t> stop = {}) {
  return op<"aten::slice.Tensor">(samples, dim, start, stop);
}

Tensor differences(const Tensor& samples, int64_t dim) { return part(samples, dim, 1) - part(samples, dim, 0, -1); }

/// The points of one dimension, shaped to broadcast against `samples`.
Tensor along(const Tensor& points, const Tensor& samples, int64_t dim) {
  MODELRUN_CHECK(points.sizes() == Shape{samples.size(dim)}, "There must be one coordinate for each of the {} samples",
                 samples.size(dim));
  Shape sizes = Shape::filled(samples.dim(), 1);
  sizes[dim] = samples.size(dim);
  return points.reshape(sizes);
}

/// Twice the area of each trapezoid. `spacing` is a number, or a tensor of the sample points.
Tensor doubled_areas(const Tensor& y, const Value& spacing, int64_t dim) {
  MODELRUN_CHECK(y.dtype() != DType::Bool && !(spacing.is_tensor() && spacing.to_tensor().dtype() == DType::Bool),
                 "trapezoid: received a bool input for `x` or `y`, but bool is not supported");
  const Tensor heights = part(y, dim, 0, -1) + part(y, dim, 1);
  if (!spacing.is_tensor()) return heights * spacing.to_double();
  Tensor x = spacing.to_tensor().dim() == 1 ? along(spacing.to_tensor(), y, dim) : spacing.to_tensor();
  while (x.dim() < y.dim()) x = x.unsqueeze(0);
  return heights * differences(x, dim);
}

Tensor trapezoid(const Tensor& y, const Value& spacing, int64_t dim) {
  dim = wrap_dim(dim, y.dim());
  if (y.size(dim) == 0) return op<"aten::sum.dim_IntList">(y, Shape{dim}).to(y.dtype());
  return op<"aten::sum.dim_IntList">(doubled_areas(y, spacing, dim), Shape{dim}) / 2.0;
}

Tensor cumulative_trapezoid(const Tensor& y, const Value& spacing, int64_t dim) {
  dim = wrap_dim(dim, y.dim());
  return op<"aten::cumsum">(doubled_areas(y, spacing, dim), dim) / 2.0;
}

/// The start, the inside and the end of a derivative.
using Pieces = std::vector<Tensor>;

Pieces even_derivative(const Tensor& y, double step, int64_t dim, bool has_curved_ends) {
  const auto at = [&](int64_t index) { return op<"aten::narrow">(y, dim, index, 1); };
  return {(has_curved_ends ? -1.5 * at(0) + 2 * at(1) - 0.5 * at(2) : at(1) - at(0)) / step,
          (part(y, dim, 2) - part(y, dim, 0, -2)) / (2 * step),
          (has_curved_ends ? 0.5 * at(-3) - 2 * at(-2) + 1.5 * at(-1) : at(-1) - at(-2)) / step};
}

/// The slope of the parabola through each three neighbours, from their divided differences.
Pieces uneven_derivative(const Tensor& y, const Tensor& x, int64_t dim, bool has_curved_ends) {
  const Tensor gaps = differences(along(x, y, dim), dim);
  const Tensor slopes = differences(y, dim) / gaps;
  const Tensor before = part(gaps, dim, 0, -1);
  const Tensor curvature = differences(slopes, dim) / (before + part(gaps, dim, 1));
  Pieces pieces{part(slopes, dim, 0, 1), part(slopes, dim, 0, -1) + curvature * before, part(slopes, dim, -1)};
  if (!has_curved_ends) return pieces;
  pieces[0] = pieces[0] - part(curvature, dim, 0, 1) * part(gaps, dim, 0, 1);
  pieces[2] = pieces[2] + part(curvature, dim, -1) * part(gaps, dim, -1);
  return pieces;
}

/// `spacing` and `dim` are each None, one for all, or a list.
std::vector<Tensor> gradient(const Tensor& y, const Value& spacing, const Value& dim, int64_t edge_order) {
  MODELRUN_CHECK(y.dtype() != DType::UInt8, "torch.gradient does not support uint8 input.");
  MODELRUN_CHECK(edge_order == 1 || edge_order == 2, "torch.gradient only supports edge_order=1 and edge_order=2.");
  Shape dims = dim.is_int() ? Shape{dim.to_int()} : dim.is_none() ? Shape() : dim.to_shape();
  for (int64_t each = 0; dim.is_none() && each < y.dim(); ++each) dims.push_back(each);
  MODELRUN_CHECK(!spacing.is_list() || spacing.items().size() == dims.size(),
                 "torch.gradient expected one spacing for each of {} dimension(s)", dims.size());
  std::vector<Tensor> derivatives;
  uint64_t seen = 0;
  for (const int64_t given : dims) {
    const int64_t axis = wrap_dim(given, y.dim());
    MODELRUN_CHECK(std::exchange(seen, seen | uint64_t{1} << axis) != seen, "dim {} appears multiple times", axis);
    MODELRUN_CHECK(y.size(axis) > edge_order,
                   "torch.gradient expected each dimension size to be at least edge_order+1");
    const Value& step = spacing.is_list() ? spacing.items()[derivatives.size()] : spacing;
    const Pieces pieces = step.is_tensor()
                              ? uneven_derivative(y, step.to_tensor(), axis, edge_order == 2)
                              : even_derivative(y, step.is_none() ? 1 : step.to_double(), axis, edge_order == 2);
    derivatives.push_back(op<"aten::cat">(pieces, axis));
  }
  return derivatives;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  for (const std::string_view form : {"x(Tensor y, Tensor x", "dx(Tensor y"}) {
    const auto add = [&](std::string_view name, std::string_view step, auto* kernel) {
      register_op(fmt::format("aten::{}.{}, *, {}int dim=-1) -> Tensor", name, form, form[0] == 'x' ? "" : step),
                  kernel, kAnyDevice);
    };
    add("trapezoid", "Scalar dx=1, ", trapezoid);
    add("trapz", "float dx=1., ", trapezoid);
    add("cumulative_trapezoid", "Scalar dx=1, ", cumulative_trapezoid);
  }
  for (const auto& [overload, arguments] : {std::pair("scalarint", "Scalar? spacing=None, int? dim=None"),
                                            {"scalararray", "Scalar spacing, int[] dim"},
                                            {"scalarrayint", "Scalar[] spacing, int? dim=None"},
                                            {"scalarrayarray", "Scalar[] spacing, int[] dim"},
                                            {"tensorarrayint", "Tensor[] spacing, int? dim=None"},
                                            {"tensorarray", "Tensor[] spacing, int[] dim"}}) {
    register_op(fmt::format("aten::gradient.{}(Tensor self, *, {}, int edge_order=1) -> Tensor[]", overload, arguments),
                gradient, kAnyDevice);
  }
  register_op(
      "aten::gradient.array(Tensor self, *, int[] dim, int edge_order=1) -> Tensor[]",
      [](const Tensor& y, const Value& dim, int64_t edge_order) { return gradient(y, {}, dim, edge_order); },
      kAnyDevice);
}

}  // namespace modelrun
