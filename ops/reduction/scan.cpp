// Running sums, products and extremes along one dimension.

#include "backends/backend.h"
#include "backends/elementwise.h"
#include "backends/parallel_for.h"
#include "backends/scalar_formulas.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/reduction/reduction_plan.h"

namespace modelrun {
namespace {

Tensor running(Reduction reduction, const Tensor& x, int64_t dim, DType dtype) {
  const Tensor input = x.to(dtype).contiguous();
  Tensor out = empty(x.sizes(), dtype, x.device());
  backend_for(x.device()).reduction().scan(reduction, input, axis_along(input, dim), out);
  return out;
}

void register_running(std::string_view name, Reduction reduction) {
  register_op(
      fmt::format("aten::{}(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", name),
      [reduction](const Tensor& x, int64_t dim, std::optional<DType> dtype) {
        const bool whole = is_integral(x.dtype()) || x.dtype() == DType::Bool;
        return running(reduction, x, dim, dtype.value_or(whole ? DType::Int64 : x.dtype()));
      },
      kAnyDevice);
  register_op(
      fmt::format("aten::{}_(Tensor(a!) self, int dim, *, ScalarType? dtype=None) -> Tensor(a!)", name),
      [reduction](const Tensor& x, int64_t dim, std::optional<DType> dtype) {
        MODELRUN_CHECK(dtype.value_or(x.dtype()) == x.dtype(), "Bad in-place call: cannot write {} to {}", *dtype,
                       x.dtype());
        return Tensor(x.copy_(running(reduction, x, dim, x.dtype())));
      },
      kAnyDevice);
}

/// Calls visit(previous, current, index) with the offsets of each element that is not the first along the axis.
template <class Visit>
void for_each_successor(Axis axis, const Visit& visit) {
  if (axis.length == 0 || axis.inner == 0) return;
  parallel_for(axis.outer, grain_for(axis.length * axis.inner), [&](int64_t begin, int64_t end) {
    for (int64_t matrix = begin; matrix < end; ++matrix) {
      for (int64_t index = 1; index < axis.length; ++index) {
        const int64_t row = (matrix * axis.length + index) * axis.inner;
        for (int64_t offset = row; offset < row + axis.inner; ++offset) visit(offset - axis.inner, offset, index);
      }
    }
  });
}

/// A tie goes to the later element, and NaN beats every number.
template <bool Largest>
std::tuple<Tensor, Tensor> running_extreme(const Tensor& x, int64_t dim) {
  const Tensor values = empty(x.sizes(), compute_dtype(x.dtype())).copy_(x);
  const Tensor indices = zeros(x.sizes(), DType::Int64);
  auto* places = indices.data<int64_t>();
  dispatch<float, double, int64_t>(values.dtype(), [&]<class T>() {
    T* best = values.data<T>();
    for_each_successor(axis_along(x, dim), [&](int64_t previous, int64_t current, int64_t index) {
      const bool wins =
          std::isnan(best[current]) || (Largest ? best[current] >= best[previous] : best[current] <= best[previous]);
      places[current] = wins ? index : places[previous];
      if (!wins) best[current] = best[previous];
    });
  });
  return {values.to(x.dtype()), indices};
}

Tensor running_log_sum_exp(const Tensor& x, int64_t dim) {
  MODELRUN_CHECK(is_floating(x.dtype()), "logcumsumexp is not implemented for {}", x.dtype());
  const Tensor result = empty(x.sizes(), DType::Float64).copy_(x);
  auto* totals = result.data<double>();
  for_each_successor(axis_along(x, dim), [&](int64_t previous, int64_t current, int64_t /*index*/) {
    totals[current] = scalar::log_add_exp(totals[previous], totals[current]);
  });
  return result.to(x.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_running("cumsum", Reduction::Sum);
  register_running("cumprod", Reduction::Product);
  register_op("aten::cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)", running_extreme<true>);
  register_op("aten::cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)", running_extreme<false>);
  register_op("aten::logcumsumexp(Tensor self, int dim) -> Tensor", running_log_sum_exp);
}

}  // namespace modelrun
