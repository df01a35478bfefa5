#include "ops/reduction/reduction_plan.h"

#include <algorithm>

#include "backends/backend.h"
#include "backends/elementwise.h"
#include "core/base/check.h"
#include "core/tensor/layout.h"

namespace modelrun {

DimensionSet listed_dimensions(const Shape& dims, int64_t rank) {
  DimensionSet set;
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(given, rank);
    MODELRUN_CHECK(!set[dim], "dim {} appears multiple times in the list of dims", dim);
    set[dim] = true;
  }
  return set;
}

DimensionSet reduced_dimensions(const std::optional<Shape>& dims, int64_t rank) {
  return !dims || dims->empty() ? DimensionSet().set() : listed_dimensions(*dims, rank);
}

ReductionPlan::ReductionPlan(const Tensor& input, DimensionSet reduced)
    : input_(input), reduced_(reduced), result_sizes_(input.sizes()), result_strides_(Shape::filled(input.dim(), 1)) {
  const Shape& sizes = input.sizes();
  Shape order;  // The dimensions that matter, innermost first.
  for (int64_t dim = input.dim(); dim-- > 0;) {
    if (reduced[dim]) result_sizes_[dim] = 1;
    if (sizes[dim] != 1) order.push_back(dim);
  }
  const auto is_reduced = [&](int64_t dim) { return reduced[dim]; };
  if (!input.is_contiguous()) {
    std::ranges::sort(order, {}, [&](int64_t dim) { return std::pair(input.strides()[dim], -dim); });
  }
  const auto* first = std::ranges::find_if(order, is_reduced);
  const bool adjacent = std::is_partitioned(first, std::as_const(order).end(), is_reduced);
  if (!adjacent) {
    const Shape mixed = std::exchange(order, Shape());
    std::ranges::copy_if(mixed, std::back_inserter(order), is_reduced);
    std::ranges::remove_copy_if(mixed, std::back_inserter(order), is_reduced);
  }

  Shape dense_strides = result_strides_;
  bool passed_axis = false;
  for (const int64_t dim : order) {
    dense_strides[dim] = checked_mul(checked_mul(axis_.inner, axis_.outer), axis_.length);
    if (!reduced[dim]) result_strides_[dim] = axis_.inner * axis_.outer;
    passed_axis = passed_axis || reduced[dim];
    int64_t& extent = reduced[dim] ? axis_.length : passed_axis ? axis_.outer : axis_.inner;
    extent = checked_mul(extent, sizes[dim]);
  }
  if (!adjacent || !is_dense(input))
    input_ = empty_strided(sizes, dense_strides, input.dtype(), input.device()).copy_(input);
}

void ReductionPlan::check_not_empty(std::string_view name) const {
  for (int64_t dim = 0; dim < input_.dim(); ++dim) {
    MODELRUN_CHECK(!reduced_[dim] || input_.sizes()[dim] > 0, "{}(): Expected reduction dim {} to have non-zero size.",
                   name, dim);
  }
}

Tensor ReductionPlan::reduce(Reduction reduction, const Tensor& values, DType dtype,
                             const ReductionOptions& options) const {
  Tensor out = empty_strided(result_sizes_, result_strides_, dtype, values.device());
  backend_for(values.device()).reduction().reduce(reduction, values, axis_, out, options);
  return out;
}

Tensor ReductionPlan::locate(const Tensor& results) const {
  Tensor indices = empty_strided(result_sizes_, result_strides_, DType::Int64, input_.device());
  backend_for(input_.device()).reduction().locate(input_, axis_, results, indices);
  return indices;
}

Tensor ReductionPlan::finish(const Tensor& results, bool keepdim) const {
  if (keepdim) return results.contiguous();
  Shape sizes;
  for (int64_t dim = 0; dim < input_.dim(); ++dim) {
    if (!reduced_[dim]) sizes.push_back(result_sizes_[dim]);
  }
  return results.contiguous().as_strided(sizes, contiguous_strides(sizes));
}

Moments moments(const ReductionPlan& plan, double correction) {
  const DType compute = compute_dtype(plan.input().dtype());
  const Tensor values = plan.input().to(compute);
  const auto count = static_cast<double>(plan.length());
  Tensor mean = plan.reduce(Reduction::Sum, values, compute, {.divisor = count});
  Tensor variance = plan.reduce(Reduction::SumOfSquares, values, compute,
                                {.divisor = count == 0 ? 0 : std::max(count - correction, 0.0), .center = &mean});
  return {std::move(mean), std::move(variance)};
}

Axis axis_along(const Tensor& tensor, int64_t dim) {
  const auto index = static_cast<size_t>(wrap_dim(dim, tensor.dim()));
  if (tensor.dim() == 0) return {};
  const Shape& sizes = tensor.sizes();
  return {sizes.slice(0, index).product(), sizes[index], sizes.slice(index + 1, sizes.size()).product()};
}

}  // namespace modelrun
