#include "ops/support/promotion.h"

#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

int kind_rank(DType dtype) { return is_complex(dtype) ? 3 : is_floating(dtype) ? 2 : is_integral(dtype) ? 1 : 0; }

void widen(std::optional<DType>& so_far, DType dtype) {
  so_far = !so_far || *so_far == dtype ? dtype : promote_types(*so_far, dtype);
}

std::optional<DType> combine(std::optional<DType> stronger, std::optional<DType> weaker) {
  if (!stronger) return weaker;
  if (!weaker || kind_rank(*weaker) <= kind_rank(*stronger)) return stronger;
  MODELRUN_CHECK(stronger != DType::Float16, "the result would be complex32, which is not supported");
  return is_floating(*stronger) ? complex_dtype(*stronger) : weaker;
}

}  // namespace

void ResultType::add(const Value& operand) {
  if (operand.is_tensor()) {
    const Tensor& tensor = operand.to_tensor();
    widen(tensor.dim() > 0 ? dimensioned_ : dimensionless_, tensor.dtype());
  } else if (operand.is_double()) {
    widen(numbers_, current_context().default_dtype());
  } else if (operand.is_complex()) {
    widen(numbers_, complex_dtype(current_context().default_dtype()));
  } else if (!operand.is_none()) {
    widen(numbers_, operand.to_scalar().dtype());
  }
}

DType ResultType::dtype() const {
  const std::optional<DType> result = combine(dimensioned_, combine(dimensionless_, numbers_));
  MODELRUN_CHECK(result, "expected a tensor, but found None");
  return *result;
}

bool can_cast(DType from, DType to) { return kind_rank(from) <= kind_rank(to); }

DType at_least_floating(DType dtype) {
  return is_floating(dtype) || is_complex(dtype) ? dtype : current_context().default_dtype();
}

DType real_dtype(DType dtype) {
  return dtype == DType::Complex64 ? DType::Float32 : dtype == DType::Complex128 ? DType::Float64 : dtype;
}

DType complex_dtype(DType dtype) { return real_dtype(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64; }

}  // namespace modelrun
