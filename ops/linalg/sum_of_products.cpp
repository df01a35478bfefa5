// One step of an einsum, and the gradient of any factor that was broadcast.

#include "ops/linalg/sum_of_products.h"

#include <modelrun/tensor_math.h>

#include "backends/backend.h"
#include "backends/reduction.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"

namespace modelrun {
namespace {

Shape with_rank(const Shape& values, size_t rank) {
  Shape padded = Shape::filled(rank - values.size(), 1);
  padded.append(values);
  return padded;
}

Shape picked(const Shape& values, const Shape& dims) {
  Shape result;
  for (const int64_t dim : dims) result.push_back(values[dim]);
  return result;
}

/// Sums the dimensions that neither the other factor nor the result has.
Tensor without_own_sums(const Tensor& own, const Shape& other, const Shape& sizes) {
  Shape dims;
  for (int64_t dim = 0; dim < own.dim(); ++dim) {
    if (own.size(dim) != 1 && other[dim] == 1 && sizes[dim] == 1) dims.push_back(dim);
  }
  return dims.empty() ? own : op<"aten::sum.dim_IntList">(own, dims, true);
}

/// The dimensions by their part in a batch of matrix products.
struct Roles {
  Shape batch;
  Shape rows;
  Shape depth;
  Shape columns;
  Shape unused;
};

Tensor as_matrices(const Tensor& x, const Roles& roles, const Shape& down, const Shape& across, const Shape& absent) {
  Shape order;
  for (const Shape* part : {&roles.batch, &down, &across, &absent, &roles.unused}) order.append(*part);
  const auto count = [&](const Shape& dims) { return picked(x.sizes(), dims).product(); };
  return x.permute(order).reshape({count(roles.batch), count(down), count(across)});
}

Tensor by_matrices(const Tensor& a, const Tensor& b, const Roles& roles, const Shape& sizes) {
  const Tensor product = op<"aten::bmm">(as_matrices(a, roles, roles.rows, roles.depth, roles.columns),
                                         as_matrices(b, roles, roles.depth, roles.columns, roles.rows));
  Shape order;
  for (const Shape* part : {&roles.batch, &roles.rows, &roles.columns, &roles.depth, &roles.unused})
    order.append(*part);
  Shape inverse = order;
  for (size_t place = 0; place < order.size(); ++place) inverse[order[place]] = static_cast<int64_t>(place);
  return product.reshape(picked(sizes, order)).permute(inverse);
}

/// All have one rank.
Tensor sum_aligned(const Tensor& a, const Tensor& b, const Shape& sizes, const Shape& strides) {
  Roles roles;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    const bool in_a = a.size(dim) != 1, in_b = b.size(dim) != 1;
    (in_a && in_b ? (sizes[dim] != 1 ? roles.batch : roles.depth)
     : in_a       ? roles.rows
     : in_b       ? roles.columns
                  : roles.unused)
        .push_back(dim);
  }
  if (roles.depth.empty()) return a * b;
  const auto count = [&](const Tensor& x, const Shape& dims) { return picked(x.sizes(), dims).product(); };
  const int64_t depth = count(a, roles.depth);
  if (a.dtype() == b.dtype() && a.device() == b.device() && a.numel() > 0 && b.numel() > 0 &&
      is_thin_product(count(a, roles.rows), depth, count(b, roles.columns))) {
    Tensor out = empty_strided(sizes, dense_strides_like(sizes, strides), a.dtype(), a.device());
    if (backend_for(a.device()).reduction().sum_products(a, b, out)) {
      note_kernel("short sums", 2.0 * static_cast<double>(out.numel()) * static_cast<double>(depth));
      return out;
    }
  }
  const auto sort_by = [](Shape& dims, const Shape& by) {
    std::ranges::sort(dims, {}, [&](int64_t dim) { return std::pair(-by[dim], dim); });
  };
  for (Shape* kept : {&roles.batch, &roles.rows, &roles.columns}) sort_by(*kept, strides);
  // In this order the larger factor is likeliest to need no copy.
  sort_by(roles.depth, (a.numel() >= b.numel() ? a : b).strides());
  if (roles.rows.empty() || roles.columns.empty() || strides[roles.rows.back()] > strides[roles.columns.back()])
    return by_matrices(a, b, roles, sizes);
  std::swap(roles.rows, roles.columns);
  return by_matrices(b, a, roles, sizes);
}

}  // namespace

bool is_thin_product(int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kShortSide = 8;
  constexpr int64_t kSmallArea = 256;
  const auto [shorter, longer] = std::minmax(rows, columns);
  return shorter < kShortSide || (longer < kSmallArea && shorter * longer < kSmallArea) ||
         (depth < kShortSide && shorter < 2 * kShortSide);
}

Tensor sum_of_products(const Tensor& a, const Tensor& b, const Shape& sizes, const Shape& strides) {
  const Shape whole = broadcast_sizes(a.sizes(), b.sizes());
  MODELRUN_CHECK(strides.size() == sizes.size() && broadcast_sizes(whole, sizes) == whole,
                 "a product of sizes {} cannot be summed to {} with strides {}", whole, sizes, strides);
  const Shape kept = with_rank(sizes, whole.size());
  const Shape left = with_rank(a.sizes(), whole.size());
  const Shape right = with_rank(b.sizes(), whole.size());
  return sum_aligned(without_own_sums(a.reshape(left), right, kept), without_own_sums(b.reshape(right), left, kept),
                     kept, with_rank(strides, whole.size()))
      .reshape(sizes);
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::contract(Tensor a, Tensor b, int[] sizes, int[] strides) -> Tensor", sum_of_products,
              kAnyDevice);
}

}  // namespace modelrun
