// QR factors, and products with their Q.

#include "backends/linalg.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/linalg/operands.h"

namespace modelrun::linalg {
namespace {

Pair householder_factors(const Tensor& a) {
  check_matrices(a);
  const Tensor factors = widened(a);
  const Tensor scales = factor_qr(factors);
  return {narrowed(factors, a), scales.to(a.dtype())};
}

Tensor multiply_by_q(const Tensor& vectors, const Tensor& scales, const Tensor& c, bool left, bool of_adjoint) {
  check_matrices(vectors);
  check_matrices(c);
  const Tensor result = widened(matching_source(vectors, left ? c : adjoint(c), "ormqr"));
  MODELRUN_CHECK(scales.dim() == vectors.dim() - 1 && batch_of(vectors) == batch_of(c) &&
                     batch_of(vectors) == scales.sizes().slice(0, scales.dim() - 1) &&
                     vectors.size(-2) == result.size(-2) &&
                     scales.size(-1) <= std::min(vectors.size(-2), vectors.size(-1)),
                 "reflectors of sizes {} and tau of sizes {} do not fit each other and a matrix of sizes {}",
                 vectors.sizes(), scales.sizes(), c.sizes());
  apply_reflectors(widened(vectors), widened(matching_source(vectors, scales, "ormqr")), result,
                   of_adjoint == left ? Reflected::ByAdjoint : Reflected::ByQ);
  return narrowed(left ? result : adjoint(result), c);
}

Tensor householder_product(const Tensor& vectors, const Tensor& scales) {
  check_matrices(vectors);
  MODELRUN_CHECK(vectors.size(-2) >= vectors.size(-1),
                 "input.shape[-2] must be greater than or equal to input.shape[-1]");
  const Tensor identity = identities(vectors, vectors.size(-2), vectors.size(-1)).to(vectors.dtype());
  return multiply_by_q(vectors, scales, identity, true, false);
}

Pair qr(const Tensor& a, std::string_view mode) {
  check_matrices(a);
  MODELRUN_CHECK(mode == "reduced" || mode == "complete" || mode == "r",
                 "qr received unrecognized mode '{}' but expected one of 'reduced' (default), 'r', or 'complete'",
                 mode);
  const Tensor factors = widened(a);
  const Tensor scales = factor_qr(factors);
  const int64_t inner = mode == "complete" ? a.size(-2) : scales.size(-1);
  const Tensor r = narrowed(op<"aten::triu">(factors.narrow(-2, 0, inner)), a);
  if (mode == "r") return {empty({0}, a.dtype()), r};
  const Tensor q = identities(a, a.size(-2), inner);
  apply_reflectors(factors, scales, q, Reflected::Identity);
  return {narrowed(q, a), r};
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::linalg_qr(Tensor A, str mode=\"reduced\") -> (Tensor Q, Tensor R)", qr);
  register_op(
      "aten::qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)",
      +[](const Tensor& a, bool some) { return qr(a, some ? "reduced" : "complete"); });
  register_op("aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)", householder_factors);
  register_op("aten::ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> Tensor",
              multiply_by_q);
  register_op("aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor", householder_product);
  register_op("aten::orgqr(Tensor self, Tensor input2) -> Tensor", householder_product);
}

}  // namespace modelrun::linalg
