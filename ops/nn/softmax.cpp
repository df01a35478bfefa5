#include <cmath>

#include "backends/backend.h"
#include "backends/normalization.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/pointwise/expression.h"
#include "ops/reduction/reduction_plan.h"

namespace modelrun {
namespace {

/// For float64 on a GPU, and for a dimension that is not the innermost, where each pass runs across the inner ones.
void softmax_in_passes(Softmax kind, const Tensor& x, int64_t dim, const Tensor& out) {
  const DType compute = compute_dtype(x.dtype());
  const ReductionPlan plan(x, listed_dimensions({dim}, x.dim()));
  const Tensor peak = plan.reduce(Reduction::Maximum, compute);
  const Tensor powers = out.dtype() == compute ? out : empty_like(x, compute);
  Expression each(compute);
  each.evaluate_into(apply(Math::Exp, each(x) - each(peak)), powers);
  const Tensor total = plan.reduce(Reduction::Sum, powers, compute);

  Expression e(compute);
  if (kind == Softmax::Log) return e.evaluate_into(e(x) - e(peak) - e(map_elements(Math::Log, total, compute)), out);
  const Term share = e(powers) / e(total);
  if (kind == Softmax::Plain) return e.evaluate_into(share, out);
  const Term is_masked = apply(Math::Equal, e(peak), Scalar(-INFINITY));
  e.evaluate_into(apply(Math::Select, is_masked, Scalar(0), share), out);
}

Tensor softmax(Softmax kind, const Tensor& given, int64_t dim, DType dtype) {
  MODELRUN_CHECK(is_floating(dtype), "softmax is not implemented for {}", dtype);
  const Tensor x = given.to(dtype).contiguous();
  const Axis axis = axis_along(x, dim);
  Tensor out = empty(x.sizes(), dtype, x.device());
  if (x.numel() == 0) return out;
  if (axis.inner == 1 && (dtype != DType::Float64 || x.device().is_cpu())) {
    backend_for(x.device()).normalization().softmax(kind, x, axis.length, out);
  } else {
    softmax_in_passes(kind, x, dim, out);
  }
  return out;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  const auto define = [](std::string_view start, Softmax kind) {
    register_op(
        fmt::format("aten::{}, ScalarType? dtype=None) -> Tensor", start),
        [kind](const Tensor& x, int64_t dim, std::optional<DType> dtype) {
          return softmax(kind, x, dim, dtype.value_or(x.dtype()));
        },
        any_device(Trait::SetsStrides));
  };
  define("softmax.int(Tensor self, int dim", Softmax::Plain);
  define("special_softmax(Tensor self, int dim", Softmax::Plain);
  define("_safe_softmax(Tensor self, int dim", Softmax::Safe);
  define("log_softmax.int(Tensor self, int dim", Softmax::Log);
  define("special_log_softmax(Tensor self, int dim, *", Softmax::Log);
  for (const auto& [name, kind] : {std::pair{"_softmax", Softmax::Plain}, {"_log_softmax", Softmax::Log}}) {
    register_op(
        fmt::format("aten::{}(Tensor self, int dim, bool half_to_float) -> Tensor", name),
        [kind = kind](const Tensor& x, int64_t dim, bool half_to_float) {
          return softmax(kind, x, dim, half_to_float && is_half(x.dtype()) ? DType::Float32 : x.dtype());
        },
        any_device(Trait::SetsStrides));
  }
}

}  // namespace modelrun
