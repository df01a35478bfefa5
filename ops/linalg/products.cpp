// Chains of products, powers and the matrix exponential.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/linalg/operands.h"
#include "ops/support/tensor_options.h"

namespace modelrun::linalg {
namespace {

/// From left to right.
Tensor multiply_all(const TensorList& factors) {
  MODELRUN_CHECK(!factors.empty(), "expected one or more matrices");
  Tensor product;
  for (const Tensor& factor : factors) {
    const bool is_outermost = &factor == &factors.front() || &factor == &factors.back();
    MODELRUN_CHECK(factor.dim() == 2 || (factor.dim() == 1 && is_outermost), "expected a matrix, but got sizes {}",
                   factor.sizes());
    product = product.defined() ? op<"aten::matmul">(product, factor) : factor;
  }
  return factors.size() == 1 ? product.clone() : product;
}

Tensor vector_dot(const Tensor& x, const Tensor& y, int64_t dim) {
  return op<"aten::sum.dim_IntList">(
      op<"aten::mul.Tensor">(op<"aten::conj_physical">(x), matching_source(x, y, "linalg.vecdot")), Shape{dim});
}

Tensor vandermonde(const Tensor& given, std::optional<int64_t> columns) {
  MODELRUN_CHECK(!is_half(given.dtype()) && given.dtype() != DType::Bool,
                 "linalg.vander supports floating point, complex, and integer tensors, but got {}", given.dtype());
  const Tensor x = (given.dim() == 0 ? given.unsqueeze(0) : given).unsqueeze(-1);
  Shape sizes = x.sizes();
  sizes.back() = columns.value_or(x.size(-2)) - 1;
  MODELRUN_CHECK(sizes.back() > 0, "N must be greater than 1.");
  return op<"aten::constant_pad_nd">(op<"aten::cumprod">(x.expand(sizes), -1), Shape{1, 0}, 1);
}

Tensor matrix_power(const Tensor& a, int64_t exponent) {
  MODELRUN_CHECK(a.dim() >= 2 && a.size(-2) == a.size(-1), "A must be batches of square matrices, but has sizes {}",
                 a.sizes());
  if (exponent == 0) return identities(a, a.size(-1), a.size(-1)).to(a.dtype());
  Tensor square = exponent < 0 ? op<"aten::linalg_inv">(a) : contiguous_copy(a);
  Tensor result;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = result.defined() ? op<"aten::matmul">(result, square) : square;
    if (exponent / 2 != 0) square = op<"aten::matmul">(square, square);
  }
  return result;
}

/// Halves each matrix until its Taylor series converges fast, and squares the sum as often.
Tensor matrix_exponential(const Tensor& a) {
  constexpr int kTerms = 18;
  check_square(a);
  if (a.numel() == 0) return a.clone();
  const Tensor wide = widened(a);
  const Tensor norms = op<"aten::linalg_vector_norm">(wide, 1, Shape{-2, -1}, true);
  const Tensor halvings =
      op<"aten::clamp_min">(op<"aten::nan_to_num">(op<"aten::ceil">(op<"aten::log2">(norms)), 0.0, 0.0, 0.0), 0);
  const Tensor small = op<"aten::mul.Tensor">(wide, op<"aten::pow.Scalar">(0.5, halvings));
  const Tensor identity = identities(a, a.size(-1), a.size(-1));
  Tensor sum = identity;
  for (int term = kTerms; term > 0; --term)
    sum = op<"aten::add.Tensor">(identity, op<"aten::matmul">(small, sum), 1.0 / term);
  for (auto left = op<"aten::max">(halvings).item<int64_t>(); left > 0; --left) {
    sum = op<"aten::where.self">(op<"aten::ge.Scalar">(halvings, left), op<"aten::matmul">(sum, sum), sum);
  }
  return sum.to(a.dtype());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::linalg_multi_dot(Tensor[] tensors) -> Tensor", multiply_all, kAnyDevice);
  register_op("aten::chain_matmul(Tensor[] matrices) -> Tensor", multiply_all, kAnyDevice);
  register_op("aten::linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", vector_dot, kAnyDevice);
  register_op("aten::linalg_vander(Tensor x, *, SymInt? N=None) -> Tensor", vandermonde, kAnyDevice);
  for (const char* prefix : {"", "linalg_"}) {
    register_op(fmt::format("aten::{}matrix_power(Tensor self, int n) -> Tensor", prefix), matrix_power);
    register_op(fmt::format("aten::{}matrix_exp(Tensor self) -> Tensor", prefix), matrix_exponential);
  }
}

}  // namespace modelrun::linalg
