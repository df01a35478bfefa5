#include <modelrun/tensor_math.h>

#include <cmath>
#include <numeric>

#include "backends/parallel_for.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/tensor/layout.h"
#include "ops/pointwise/expression.h"

namespace modelrun {
namespace {

/// The p-norms of the differences between `row` and each of `count` rows from `others`.
template <class T>
void distances_from(const T* row, const T* others, int64_t count, int64_t length, T p, T* output) {
  const auto reduce = [&](auto term, auto combine, auto finish) {
    for (int64_t j = 0; j < count; ++j) {
      // Separate totals let the compiler use vectors.
      constexpr int64_t kTotals = 8;
      T totals[kTotals] = {};
      const T* const other = others + j * length;
      int64_t k = 0;
      for (; k + kTotals <= length; k += kTotals)
        for (int64_t i = 0; i < kTotals; ++i) totals[i] = combine(totals[i], term(std::abs(row[k + i] - other[k + i])));
      T total = std::accumulate(totals, totals + kTotals, T(0), combine);
      for (; k < length; ++k) total = combine(total, term(std::abs(row[k] - other[k])));
      output[j] = finish(total);
    }
  };
  const std::identity unchanged;
  if (p == 0) {
    reduce([](T gap) { return gap > 0 ? 1 : gap; }, std::plus(), unchanged);
  } else if (p == 1) {
    reduce(unchanged, std::plus(), unchanged);
  } else if (p == 2) {
    reduce([](T gap) { return gap * gap; }, std::plus(), [](T total) { return std::sqrt(total); });
  } else if (std::isinf(p)) {
    reduce(unchanged, [](T total, T gap) { return total < gap ? gap : total; }, unchanged);
  } else {
    reduce([p](T gap) { return std::pow(gap, p); }, std::plus(), [p](T total) { return std::pow(total, 1 / p); });
  }
}

void check_points(const Tensor& points, double p) {
  MODELRUN_CHECK(is_floating(points.dtype()), "distances only support floating-point dtypes, got: {}", points.dtype());
  MODELRUN_CHECK(p >= 0, "distances only support non-negative p values");
}

/// |a|^2 - 2ab + |b|^2, summed in one matrix product as PyTorch does.
Tensor euclidean_by_product(const Tensor& left, const Tensor& right) {
  const Tensor left_norms = op<"aten::sum.dim_IntList">(left * left, Shape{-1}, true);
  const Tensor right_norms = op<"aten::sum.dim_IntList">(right * right, Shape{-1}, true);
  const Tensor rows = op<"aten::cat">(TensorList{left * -2, left_norms, empty_like(left_norms).fill_(1)}, -1);
  const Tensor columns = op<"aten::cat">(TensorList{right, empty_like(right_norms).fill_(1), right_norms}, -1);
  Tensor distances = matmul(rows, columns.transpose(-1, -2));
  Expression e(distances.dtype());
  e.evaluate_into(apply(Math::Sqrt, apply(Math::Maximum, e(distances), Scalar(0))), distances);
  return distances;
}

Tensor direct_distances(const Tensor& left, const Tensor& right, double p) {
  Shape sizes = broadcast_sizes(left.sizes().slice(0, left.dim() - 2), right.sizes().slice(0, right.dim() - 2));
  const auto broadcast = [&](const Tensor& points) {
    Shape full = sizes;
    full.append({-1, -1});
    return points.to(Device()).expand(full).contiguous();
  };
  const Tensor first = broadcast(left), second = broadcast(right);
  const int64_t rows = left.size(-2), columns = right.size(-2), length = left.size(-1);
  sizes.append({rows, columns});
  const Tensor output = empty(sizes, left.dtype());
  dispatch<float, double>(left.dtype(), [&]<class T>() {
    T* const results = output.data<T>();
    const int64_t count = output.numel() / std::max<int64_t>(columns, 1);
    parallel_for(count, grain_for(columns * length), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        distances_from(first.data<const T>() + i * length, second.data<const T>() + i / rows * columns * length,
                       columns, length, static_cast<T>(p), results + i * columns);
    });
  });
  return output.to(left.device());
}

Tensor cdist(const Tensor& left, const Tensor& right, double p, std::optional<int64_t> compute_mode) {
  check_points(left, p);
  check_points(right, p);
  MODELRUN_CHECK(left.dim() >= 2 && right.dim() >= 2 && left.size(-1) == right.size(-1),
                 "cdist needs tensors of at least 2D with the same number of columns, got {} and {}", left.sizes(),
                 right.sizes());
  MODELRUN_CHECK(left.dtype() == right.dtype() || current_context().converted_dtype,
                 "expected scalar type {} but found {}", left.dtype(), right.dtype());
  constexpr int64_t kProductIfLarge = 0, kAlwaysProduct = 1, kNeverProduct = 2, kLarge = 25;
  const int64_t mode = compute_mode.value_or(kProductIfLarge);
  MODELRUN_CHECK(mode >= kProductIfLarge && mode <= kNeverProduct, "possible modes: 0, 1, 2, but was: {}", mode);
  const bool is_large = std::max(left.size(-2), right.size(-2)) > kLarge;
  const DType compute = promote_types(left.dtype(), DType::Float32);
  const bool by_product = p == 2 && (mode == kAlwaysProduct || (mode == kProductIfLarge && is_large));
  const Tensor first = left.to(compute), second = right.to(compute);
  return (by_product ? euclidean_by_product(first, second) : direct_distances(first, second, p)).to(left.dtype());
}

Tensor pdist(const Tensor& input, double p) {
  check_points(input, p);
  MODELRUN_CHECK(input.dim() == 2, "pdist only supports 2D tensors, got: {}D", input.dim());
  const Tensor points = input.to(promote_types(input.dtype(), DType::Float32)).contiguous();
  const int64_t count = points.size(0), length = points.size(1);
  const Tensor output = empty({checked_mul(count, count - 1) / 2}, points.dtype());
  dispatch<float, double>(points.dtype(), [&]<class T>() {
    T* const results = output.data<T>();
    parallel_for(count, grain_for(count * length), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* row = points.data<const T>() + i * length;
        distances_from(row, row + length, count - 1 - i, length, static_cast<T>(p),
                       results + i * (2 * count - i - 1) / 2);
      }
    });
  });
  return output.to(input.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor", cdist, kAnyDevice);
  register_op("aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor", cdist, kAnyDevice);
  register_op("aten::_euclidean_dist(Tensor x1, Tensor x2) -> Tensor", euclidean_by_product, kAnyDevice);
  register_op("aten::pdist(Tensor self, float p=2.) -> Tensor", pdist);
  register_op("aten::_pdist_forward(Tensor self, float p=2.) -> Tensor", pdist);
  register_op(
      "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=1e-06, bool keepdim=False) -> Tensor",
      [](const Tensor& left, const Tensor& right, double p, double eps, bool keepdim) {
        return op<"aten::linalg_vector_norm">(left - right + eps, p, Shape{-1}, keepdim);
      },
      kAnyDevice);
}

}  // namespace modelrun
