// QR factors, singular values and what follows from them.
// Singular vectors and eigenvectors are left out: their signs are the solver's choice, so none would equal PyTorch's.

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/indexing/indexing.h"
#include "ops/linalg/factors.h"
#include "ops/linalg/operands.h"
#include "ops/support/promotion.h"
#include "ops/support/tensor_options.h"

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
  apply_reflectors(widened(vectors), widened(matching_source(vectors, scales, "ormqr")), result, of_adjoint == left);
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
  apply_reflectors(factors, scales, q, false);
  return {narrowed(q, a), r};
}

Tensor row_norms(const Tensor& a) { return op<"aten::linalg_vector_norm">(a, 2, Shape{-1}); }

Tensor singular_values(const Tensor& a, const Value& /*driver*/) {
  check_matrices(a);
  MODELRUN_CHECK(op<"aten::all">(op<"aten::isfinite">(a)).item<bool>(),
                 "the input matrix contained non-finite values.");
  const Tensor rows = widened(a.size(-2) > a.size(-1) ? a.transpose(-2, -1) : a);
  orthogonalize_rows(rows, rows.size(-1));
  return invoke<"aten::sort">(row_norms(rows), -1, true).items()[0].to_tensor().to(real_dtype(a.dtype()));
}

Tensor nuclear_norm(const Tensor& a, const Shape& dims, bool keepdim) {
  MODELRUN_CHECK(dims.size() == 2, "nuclear norm requires a 'dim' argument of size 2, but got {}", dims);
  return op<"aten::linalg_matrix_norm.str_ord">(a, "nuc", dims, keepdim);
}

/// Singular values up to the greater of `absolute` and `relative` times the largest count as zero.
Tensor pseudo_inverse(const Tensor& a, const Value& absolute, const Value& relative, bool hermitian) {
  check_matrices(a);
  if (hermitian) {
    check_square(a);
    return pseudo_inverse(op<"aten::add.Tensor">(op<"aten::tril">(a), adjoint(op<"aten::tril">(a, -1))), absolute,
                          relative, false);
  }
  const int64_t rows = a.size(-2);
  const int64_t columns = a.size(-1);
  if (a.numel() == 0) return contiguous_copy(a.transpose(-2, -1));
  if (rows > columns) return contiguous_copy(adjoint(pseudo_inverse(adjoint(a), absolute, relative, false)));
  // Rotations G make W = G A orthogonal in its rows. The result is then W^H G, over the squared norms of those rows.
  const Tensor both = op<"aten::cat">(TensorList{widened(a), identities(a, rows, rows)}, -1).contiguous();
  orthogonalize_rows(both, columns);
  const Tensor orthogonal = both.narrow(-1, 0, columns);
  const Tensor norms = row_norms(orthogonal).unsqueeze(-1);

  const auto tolerance = [](const Value& given, double fallback) {
    const Tensor each = given.is_tensor() ? given.to_tensor()
                                          : full({}, given.is_none() ? fallback : given.to_double(), DType::Float64);
    return each.unsqueeze(-1).unsqueeze(-1);
  };
  const double epsilon = real_dtype(a.dtype()) == DType::Float64 ? 0x1p-52 : 0x1p-23;
  const Tensor floor = tolerance(absolute, 0);
  Tensor share = tolerance(relative, epsilon * static_cast<double>(columns));
  if (relative.is_none()) share = op<"aten::mul.Tensor">(share, op<"aten::le.Scalar">(floor, 0));
  const Tensor cut =
      op<"aten::maximum">(floor, op<"aten::mul.Tensor">(share, op<"aten::amax">(norms, Shape{-2}, true)));
  const Tensor scales =
      op<"aten::where.ScalarSelf">(op<"aten::le.Tensor">(norms, cut), 0, op<"aten::pow.Tensor_Scalar">(norms, -2));
  return op<"aten::matmul">(adjoint(orthogonal), op<"aten::mul.Tensor">(both.narrow(-1, columns, rows), scales))
      .to(a.dtype());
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
  register_op("aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor", singular_values);
  for (const auto& [overload, type] : {std::pair("float", "float"), std::pair("tensor", "Tensor")}) {
    register_op(fmt::format("aten::linalg_pinv.atol_rtol_{0}(Tensor self, *, {1}? atol=None, {1}? rtol=None, "
                            "bool hermitian=False) -> Tensor",
                            overload, type),
                pseudo_inverse);
  }
  register_op("aten::linalg_pinv(Tensor self, float rcond, bool hermitian=False) -> Tensor",
              [](const Tensor& a, double share, bool hermitian) { return pseudo_inverse(a, 0.0, share, hermitian); });
  register_op("aten::pinverse(Tensor self, float rcond=1e-15) -> Tensor",
              [](const Tensor& a, double share) { return pseudo_inverse(a, 0.0, share, false); });
  register_op("aten::nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor", nuclear_norm);
  register_op(
      "aten::nuclear_norm(Tensor self, bool keepdim=False) -> Tensor", +[](const Tensor& a, bool keepdim) {
        MODELRUN_CHECK(a.dim() == 2, "Expected a tensor with 2 dimensions, but got a tensor with {} dimensions",
                       a.dim());
        return nuclear_norm(a, {0, 1}, keepdim);
      });
}

}  // namespace modelrun::linalg
