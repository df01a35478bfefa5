// Linear systems, inverses and determinants, through LU and Cholesky factors.

#include "backends/linalg.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/indexing/indexing.h"
#include "ops/linalg/operands.h"
#include "ops/support/promotion.h"

namespace modelrun::linalg {
namespace {

void check_info(const Tensor& info, std::string_view fault) {
  const Tensor failed = nonzero_positions(info);
  if (failed.numel() == 0) return;
  const auto first = failed.select(0, 0).item<int64_t>();
  fail("{}{} {}", info.dim() > 0 ? fmt::format("(Batch element {}): ", first) : "", fault,
       info.reshape({-1}).select(0, first).item<int64_t>());
}

void check_invertible(const Tensor& info) {
  check_info(info, "The input matrix is singular: its factor has a zero at pivot");
}

/// Wide copies of A and B for A X = B, with their batches broadcast.
Pair system_of(const Tensor& a, const Tensor& b) {
  check_square(a);
  check_matrices(b);
  MODELRUN_CHECK(a.size(-1) == b.size(-2), "Incompatible shapes of A and B for the equation: {} and {}", a.sizes(),
                 b.sizes());
  const Shape batch = broadcast_sizes(batch_of(a), batch_of(b));
  return {widened(a.expand(followed_by(batch, {-1, -1}))),
          widened(matching_source(a, b, "solve").expand(followed_by(batch, {-1, -1})))};
}

Triple lu_factor(const Tensor& a, bool pivot, bool check_errors) {
  check_matrices(a);
  MODELRUN_CHECK(pivot, "LU without pivoting is not implemented");
  const Tensor factors = widened(a);
  const LuPivots pivots = factor_lu(factors);
  if (check_errors) check_invertible(pivots.info);
  return {narrowed(factors, a), pivots.rows, pivots.info};
}

void check_pivots(const Tensor& factors, const Tensor& pivots) {
  const Shape expected = followed_by(batch_of(factors), {std::min(factors.size(-2), factors.size(-1))});
  MODELRUN_CHECK(pivots.dtype() == DType::Int32 && pivots.sizes() == expected,
                 "pivots should be an int32 tensor of sizes {}, but got {} of sizes {}", expected, pivots.dtype(),
                 pivots.sizes());
}

/// Solves A X = B, or A^H X = B, from the LU factors of A. The result is wide.
Tensor solve_factored(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool of_adjoint) {
  check_square(factors);
  check_pivots(factors, pivots);
  const auto [a, x] = system_of(of_adjoint ? adjoint(factors) : factors, b);
  const Tensor rows = pivots.expand(followed_by(batch_of(a), {-1})).contiguous();
  if (!of_adjoint) exchange_rows(x, rows, false);
  solve_triangular(a, x, false, !of_adjoint);
  solve_triangular(a, x, true, of_adjoint);
  if (of_adjoint) exchange_rows(x, rows, true);
  return x;
}

Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool left, bool of_adjoint) {
  check_matrices(b);
  // X A = B is A^H X^H = B^H.
  return narrowed(left ? solve_factored(factors, pivots, b, of_adjoint)
                       : adjoint(solve_factored(factors, pivots, adjoint(b), !of_adjoint)),
                  b);
}

Triple lu_unpack(const Tensor& factors, const Tensor& pivots, bool wants_factors, bool wants_permutation) {
  check_matrices(factors);
  const int64_t rows = factors.size(-2);
  const int64_t steps = std::min(rows, factors.size(-1));
  const auto nothing = [&] { return empty({0}, factors.dtype()); };
  Triple result{nothing(), nothing(), nothing()};
  auto& [permutation, lower, upper] = result;
  if (wants_permutation) {
    check_pivots(factors, pivots);
    permutation = identities(factors, rows, rows);
    exchange_rows(permutation, pivots.contiguous(), true);
    permutation = permutation.to(factors.dtype());
  }
  if (wants_factors) {
    lower = op<"aten::tril">(factors.narrow(-1, 0, steps));
    diagonal_of(lower).fill_(1);
    upper = op<"aten::triu">(factors.narrow(-2, 0, steps));
  }
  return result;
}

/// A^-1 B, for a wide `x` that holds B and has the batch of A. It may be overwritten.
Pair solve_wide(const Tensor& a, const Tensor& x, bool check_errors) {
  const Tensor factors = widened(a);
  const LuPivots pivots = factor_lu(factors);
  if (check_errors) check_invertible(pivots.info);
  exchange_rows(x, pivots.rows, false);
  solve_triangular(factors, x, false, true);
  solve_triangular(factors, x, true, false);
  return {narrowed(x, a), pivots.info};
}

Pair solve(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  check_square(a);
  const bool is_vector = b.dim() == 1 || b.sizes() == a.sizes().slice(0, a.dim() - 1);
  MODELRUN_CHECK(left || !is_vector,
                 "linalg.solve: Vector broadcasting of the left hand side is not supported for left=False.");
  const Tensor wide = widened(matching_source(a, is_vector ? b.unsqueeze(-1) : b, "linalg.solve"));
  const auto shaped = [&](const Tensor& x) { return is_vector ? x.squeeze(-1) : x; };
  if (left && wide.dim() == a.dim() && batch_of(wide) == batch_of(a) && wide.size(-2) == a.size(-1)) {
    const auto [x, info] = solve_wide(a, wide, check_errors);
    return {shaped(x), info};
  }
  const Tensor factors = widened(a);
  const LuPivots pivots = factor_lu(factors);
  if (check_errors) check_invertible(pivots.info);
  return {shaped(narrowed(lu_solve(factors, pivots.rows, wide, left, false), a)), pivots.info};
}

Pair invert(const Tensor& a, bool check_errors) {
  check_square(a);
  return solve_wide(a, identities(a, a.size(-1), a.size(-1)), check_errors);
}

Tensor inverse(const Tensor& a) { return std::get<0>(invert(a, true)); }

Tensor tensor_inverse(const Tensor& a, int64_t leading) {
  MODELRUN_CHECK(leading > 0 && leading <= a.dim(), "Expected a strictly positive integer for 'ind', but got {}",
                 leading);
  const Shape rows = a.sizes().slice(0, leading), columns = a.sizes().slice(leading, a.dim());
  MODELRUN_CHECK(
      rows.product() == columns.product(),
      "Expected self to satisfy the requirement prod(self.shape[ind:]) == prod(self.shape[:ind]), but got {} != {}",
      columns.product(), rows.product());
  return inverse(a.reshape({rows.product(), rows.product()})).reshape(followed_by(columns, rows));
}

Tensor tensor_solve(const Tensor& given, const Tensor& b, const std::optional<Shape>& moved) {
  Shape last_dims;
  for (int64_t dim = moved ? -std::ssize(*moved) : 0; dim < 0; ++dim) last_dims.push_back(dim);
  const Tensor a = moved ? op<"aten::movedim.intlist">(given, *moved, last_dims) : given;
  MODELRUN_CHECK(b.dim() <= a.dim(), "Expected self to have at least the dimensions of other");
  const Shape sizes = a.sizes().slice(b.dim(), a.dim());
  MODELRUN_CHECK(
      sizes.product() == b.numel(),
      "Expected self to satisfy the requirement prod(self.shape[other.ndim:]) == prod(self.shape[:other.ndim])");
  return std::get<0>(solve(a.reshape({sizes.product(), sizes.product()}), b.reshape({b.numel()}), true, true))
      .reshape(sizes);
}

/// The numbers whose product is the determinant: U's diagonal, negated where rows were exchanged.
Tensor determinant_factors(const Tensor& a) {
  check_square(a);
  const Tensor factors = widened(a);
  const Tensor own_rows = op<"aten::add.Scalar">(positions_up_to(a.size(-1), Device()), 1);
  const Tensor stayed = op<"aten::eq.Tensor">(factor_lu(factors).rows, own_rows);
  return op<"aten::where.self">(stayed, diagonal_of(factors), op<"aten::neg">(diagonal_of(factors)));
}

Tensor determinant(const Tensor& a) { return op<"aten::prod.dim_int">(determinant_factors(a), -1).to(a.dtype()); }

Pair sign_and_log_determinant(const Tensor& a) {
  const Tensor factors = determinant_factors(a);
  const Tensor logarithms = op<"aten::log">(op<"aten::abs">(factors));
  return {op<"aten::prod.dim_int">(op<"aten::sgn">(factors), -1).to(a.dtype()),
          op<"aten::sum.dim_IntList">(logarithms, Shape{-1}).to(real_dtype(a.dtype()))};
}

Tensor log_determinant(const Tensor& a) {
  const auto [sign, logarithm] = sign_and_log_determinant(a);
  return op<"aten::add.Tensor">(op<"aten::log">(sign), logarithm);
}

Pair cholesky_with_info(const Tensor& a, bool upper, bool check_errors) {
  check_square(a);
  const Tensor factor = widened(upper ? adjoint(a) : a);
  const Tensor info = factor_cholesky(factor);
  if (check_errors) {
    check_info(info,
               "The factorization could not be completed because the input is not positive-definite, from the "
               "leading minor of order");
  }
  return {narrowed(upper ? adjoint(factor) : factor, a), info};
}

Tensor cholesky(const Tensor& a, bool upper) { return std::get<0>(cholesky_with_info(a, upper, true)); }

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  check_square(factor);
  const auto [lower, x] = system_of(upper ? adjoint(factor) : factor, b);
  solve_triangular(lower, x, false, false);
  solve_triangular(widened(adjoint(lower)), x, true, false);
  return narrowed(x, b);
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  check_square(factor);
  MODELRUN_CHECK(op<"aten::all">(diagonal_of(factor)).item<bool>(),
                 "cholesky_inverse: a diagonal element is zero, so the input matrix is singular");
  return cholesky_solve(identities(factor, factor.size(-1), factor.size(-1)).to(factor.dtype()), factor, upper);
}

Tensor solve_triangle(const Tensor& a, const Tensor& b, bool upper, bool left, bool unit_diagonal) {
  check_square(a);
  check_matrices(b);
  const auto [triangle, x] = left ? system_of(a, b) : system_of(a.transpose(-2, -1), b.transpose(-2, -1));
  solve_triangular(triangle, x, upper == left, unit_diagonal);
  return narrowed(left ? x : x.transpose(-2, -1), b);
}

Pair legacy_triangular_solve(const Tensor& b, const Tensor& a, bool upper, bool transpose, bool unit_diagonal) {
  check_square(a);
  const Tensor x = solve_triangle(transpose ? a.transpose(-2, -1) : a, b, upper != transpose, true, unit_diagonal);
  return {x, narrowed(a.expand(followed_by(batch_of(x), {-1, -1})), a)};
}

void register_lu() {
  register_op(
      "aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> "
      "(Tensor LU, Tensor pivots, Tensor info)",
      lu_factor);
  register_op(
      "aten::_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> "
      "(Tensor LU, Tensor pivots, Tensor info)",
      +[](const Tensor& a, bool pivot, bool /*check_errors*/) { return lu_factor(a, pivot, false); });
  register_op(
      "aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
      +[](const Tensor& a, bool pivot) {
        const auto [factors, pivots, info] = lu_factor(a, pivot, true);
        return Pair(factors, pivots);
      });
  register_op("aten::linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
              [](const Tensor& a, bool pivot) {
                const auto [factors, pivots, info] = lu_factor(a, pivot, false);
                return lu_unpack(factors, pivots, true, true);
              });
  register_op(
      "aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) -> "
      "(Tensor P, Tensor L, Tensor U)",
      lu_unpack);
  register_op(
      "aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor",
      lu_solve);
  register_op("aten::lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
              [](const Tensor& b, const Tensor& factors, const Tensor& pivots) {
                return lu_solve(factors, pivots, b, true, false);
              });
  register_op(
      "aten::linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> "
      "(Tensor result, Tensor info)",
      solve);
  register_op(
      "aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
      +[](const Tensor& a, const Tensor& b, bool left) { return std::get<0>(solve(a, b, left, true)); });
  register_op("aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)", invert);
  register_op("aten::linalg_inv(Tensor A) -> Tensor", inverse);
  register_op("aten::inverse(Tensor self) -> Tensor", inverse);
  register_op("aten::linalg_tensorinv(Tensor self, int ind=2) -> Tensor", tensor_inverse);
  register_op("aten::linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor", tensor_solve);
  register_op("aten::linalg_det(Tensor A) -> Tensor", determinant);
  register_op("aten::det(Tensor self) -> Tensor", determinant);
  register_op("aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", sign_and_log_determinant);
  register_op("aten::slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)", sign_and_log_determinant);
  register_op("aten::logdet(Tensor self) -> Tensor", log_determinant);
}

void register_triangular() {
  register_op(
      "aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)",
      cholesky_with_info);
  register_op("aten::linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor", cholesky);
  register_op(
      "aten::cholesky(Tensor self, bool upper=False) -> Tensor",
      +[](const Tensor& a, bool upper) { return a.numel() == 0 ? a.clone() : cholesky(a, upper); });
  register_op("aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor", cholesky_solve);
  register_op("aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor", cholesky_inverse);
  register_op(
      "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, "
      "bool unitriangular=False) -> Tensor",
      solve_triangle);
  register_op(
      "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, "
      "bool unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
      legacy_triangular_solve);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_lu();
  register_triangular();
}

}  // namespace modelrun::linalg
