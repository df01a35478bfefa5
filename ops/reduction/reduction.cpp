// Sums, products, extremes and tests of truth over dimensions.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/pointwise/expression.h"
#include "ops/reduction/reduction_plan.h"

namespace modelrun {
namespace {

using Dims = std::optional<Shape>;
using OptionalDType = std::optional<DType>;
using TensorPair = std::tuple<Tensor, Tensor>;

Dims one_or_all(std::optional<int64_t> dim) { return dim ? Dims(Shape{*dim}) : std::nullopt; }

ReductionPlan plan_over(const Tensor& x, const Dims& dims) { return {x, reduced_dimensions(dims, x.dim())}; }

/// Whole numbers accumulate in int64 unless the caller says otherwise.
Tensor in_accumulating_dtype(const Tensor& x, OptionalDType dtype) {
  return x.to(dtype.value_or(is_floating(x.dtype()) || is_complex(x.dtype()) ? x.dtype() : DType::Int64));
}

Tensor sum_over(const Tensor& x, const Dims& dims, bool keepdim, OptionalDType dtype) {
  const ReductionPlan plan = plan_over(in_accumulating_dtype(x, dtype), dims);
  return plan.finish(plan.reduce(Reduction::Sum, plan.input().dtype()), keepdim);
}

Tensor mean_over(const Tensor& x, const Dims& dims, bool keepdim, OptionalDType given) {
  const DType dtype = given.value_or(x.dtype());
  MODELRUN_CHECK(is_floating(dtype) || is_complex(dtype),
                 "mean(): could not infer output dtype. Input dtype must be either a floating point or complex dtype. "
                 "Got: {}",
                 dtype);
  const ReductionPlan plan = plan_over(is_half(dtype) && is_floating(x.dtype()) ? x : x.to(dtype), dims);
  return plan.finish(plan.reduce(Reduction::Sum, dtype, {.divisor = static_cast<double>(plan.length())}), keepdim);
}

Tensor product_over(const Tensor& x, std::optional<int64_t> dim, bool keepdim, OptionalDType dtype) {
  const ReductionPlan plan = plan_over(in_accumulating_dtype(x, dtype), one_or_all(dim));
  const Tensor& values = plan.input();
  if (!is_complex(values.dtype())) return plan.finish(plan.reduce(Reduction::Product, values.dtype()), keepdim);
  // Complex numbers have a running product only.
  if (values.numel() == 0) return plan.finish(plan.reduce(Reduction::Sum, values.dtype()).fill_(1), keepdim);
  const Tensor running = op<"aten::cumprod">(dim && x.dim() > 0 ? values : values.reshape({-1}), dim.value_or(0));
  const Tensor last = running.select(dim.value_or(0), -1);
  return (keepdim && x.dim() > 0 ? last.unsqueeze(wrap_dim(*dim, x.dim())) : last).contiguous().clone();
}

Tensor nan_sum(const Tensor& x, const Dims& dims, bool keepdim, OptionalDType dtype) {
  Expression e(x.dtype());
  const Term value = e(x);
  return sum_over(e.evaluate(apply(Math::Select, is_nan(value), Scalar(0), value), x.dtype()), dims, keepdim, dtype);
}

Tensor nan_mean(const Tensor& x, const Dims& dims, bool keepdim, OptionalDType dtype) {
  MODELRUN_CHECK(is_floating(x.dtype()) || is_complex(x.dtype()),
                 "nanmean(): expected input to have floating point or complex dtype but got {}", x.dtype());
  const Tensor count = sum_over(op<"aten::eq.Tensor">(x, x), dims, keepdim, {});
  return op<"aten::div.Tensor">(nan_sum(x, dims, keepdim, dtype), count);
}

Tensor sum_to_size(const Tensor& x, const Shape& sizes) {
  const int64_t leading = x.dim() - static_cast<int64_t>(sizes.size());
  MODELRUN_CHECK(leading >= 0 && broadcast_sizes(sizes, x.sizes()) == x.sizes(),
                 "size {} is not expandable to size {}.", sizes, x.sizes());
  Shape dims;
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (dim < leading || sizes[dim - leading] != x.size(dim)) dims.push_back(dim);
  }
  return dims.empty() && !sizes.empty() ? x : sum_over(x, dims, true, {}).reshape(sizes);
}

Tensor count_nonzero(const Tensor& x, const Dims& dims) { return sum_over(x.to(DType::Bool), dims, false, {}); }

/// `any` is the Sum of truth values, and `all` their Product.
Tensor test_truth(Reduction reduction, const Tensor& x, DimensionSet dims, bool keepdim) {
  const ReductionPlan plan(x.to(DType::Bool), dims);
  return plan.finish(plan.reduce(reduction, DType::Bool), keepdim)
      .to(x.dtype() == DType::UInt8 ? x.dtype() : DType::Bool);
}

void register_truth(std::string_view name, Reduction reduction) {
  const auto whole = [reduction](const Tensor& x) { return test_truth(reduction, x, DimensionSet().set(), false); };
  register_op(fmt::format("aten::{}(Tensor self) -> Tensor", name), whole, kAnyDevice);
  register_op(fmt::format("aten::_is_{}_true(Tensor self) -> Tensor", name), whole, kAnyDevice);
  register_op(
      fmt::format("aten::{}.dim(Tensor self, int dim, bool keepdim=False) -> Tensor", name),
      [reduction](const Tensor& x, int64_t dim, bool keepdim) {
        return test_truth(reduction, x, listed_dimensions({dim}, x.dim()), keepdim);
      },
      kAnyDevice);
  // Here alone, an empty list reduces nothing.
  register_op(
      fmt::format("aten::{}.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", name),
      [reduction](const Tensor& x, const Dims& dims, bool keepdim) {
        return test_truth(reduction, x, dims ? listed_dimensions(*dims, x.dim()) : DimensionSet().set(), keepdim);
      },
      kAnyDevice);
}

/// The largest or the smallest elements.
struct Extreme {
  Reduction reduction;
  std::string_view name;

  Tensor find(const ReductionPlan& plan) const {
    MODELRUN_CHECK(!is_complex(plan.input().dtype()), "{}(): does not support complex input", name);
    plan.check_not_empty(name);
    return plan.reduce(reduction, plan.input().dtype());
  }

  Tensor values(const Tensor& x, const Dims& dims, bool keepdim) const {
    const ReductionPlan plan = plan_over(x, dims);
    return plan.finish(find(plan), keepdim);
  }

  TensorPair values_and_indices(const Tensor& x, int64_t dim, bool keepdim) const {
    const ReductionPlan plan = plan_over(x, Shape{dim});
    const Tensor found = find(plan);
    return {plan.finish(found, keepdim), plan.finish(plan.locate(found), keepdim)};
  }

  Tensor indices(const Tensor& x, std::optional<int64_t> dim, bool keepdim) const {
    MODELRUN_CHECK(x.dtype() != DType::Bool, "arg{}(): does not support bool input", name);
    const ReductionPlan plan = plan_over(dim ? x : x.contiguous(), one_or_all(dim));
    return plan.finish(plan.locate(find(plan)), keepdim);
  }
};

constexpr Extreme kMax{Reduction::Maximum, "max"};
constexpr Extreme kMin{Reduction::Minimum, "min"};

void register_extreme(Extreme extreme) {
  register_op(
      fmt::format("aten::{}(Tensor self) -> Tensor", extreme.name),
      [extreme](const Tensor& x) { return extreme.values(x, {}, false); }, kAnyDevice);
  register_op(
      fmt::format("aten::{}.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
                  extreme.name),
      [extreme](const Tensor& x, int64_t dim, bool keepdim) { return extreme.values_and_indices(x, dim, keepdim); },
      kAnyDevice);
  register_op(
      fmt::format("aten::a{}(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", extreme.name),
      [extreme](const Tensor& x, const Shape& dims, bool keepdim) { return extreme.values(x, dims, keepdim); },
      kAnyDevice);
  register_op(
      fmt::format("aten::arg{}(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", extreme.name),
      [extreme](const Tensor& x, std::optional<int64_t> dim, bool keepdim) { return extreme.indices(x, dim, keepdim); },
      kAnyDevice);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
      [](const Tensor& x, OptionalDType dtype) { return sum_over(x, {}, false, dtype); }, kAnyDevice);
  register_op(
      "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
      sum_over, kAnyDevice);
  register_op(
      "aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
      [](const Tensor& x, OptionalDType dtype) { return mean_over(x, {}, false, dtype); }, kAnyDevice);
  register_op("aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
              mean_over, kAnyDevice);
  register_op(
      "aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
      [](const Tensor& x, OptionalDType dtype) { return product_over(x, {}, false, dtype); }, kAnyDevice);
  register_op(
      "aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
      [](const Tensor& x, int64_t dim, bool keepdim, OptionalDType dtype) {
        return product_over(x, dim, keepdim, dtype);
      },
      kAnyDevice);
  register_op("aten::nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
              nan_sum, kAnyDevice);
  register_op("aten::nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
              nan_mean, kAnyDevice);
  register_op("aten::sum_to_size(Tensor self, SymInt[] size) -> Tensor", sum_to_size,
              {.may_alias = true, .any_device = true});
  register_op(
      "aten::count_nonzero(Tensor self, int? dim=None) -> Tensor",
      [](const Tensor& x, std::optional<int64_t> dim) { return count_nonzero(x, one_or_all(dim)); }, kAnyDevice);
  register_op(
      "aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor",
      [](const Tensor& x, const Shape& dims) { return count_nonzero(x, dims); }, kAnyDevice);

  register_truth("any", Reduction::Sum);
  register_truth("all", Reduction::Product);
  register_extreme(kMax);
  register_extreme(kMin);
  register_op(
      "aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
      [](const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
        return TensorPair(kMin.values(x, one_or_all(dim), keepdim), kMax.values(x, one_or_all(dim), keepdim));
      },
      kAnyDevice);
}

}  // namespace modelrun
