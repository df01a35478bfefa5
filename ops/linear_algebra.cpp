// Inverses, linear systems, determinants and the factorisations behind them, computed in double precision.
// Singular vectors and eigenvectors are left out: their signs are the solver's choice, so none would equal PyTorch's.

#include <cmath>

#include "core/builtin.h"
#include "core/check.h"
#include "core/context.h"
#include "ops/indexing.h"
#include "ops/matrix_factors.h"
#include "ops/promotion.h"
#include "ops/tensor_options.h"
#include "ops/views.h"

namespace modelrun {
namespace {

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

Shape followed_by(Shape batch, const Shape& sizes) {
  batch.append(sizes);
  return batch;
}

void check_matrices(const Tensor& a) {
  MODELRUN_CHECK(a.dim() >= 2, "The input tensor must have at least 2 dimensions.");
  const bool was_converted = is_half(a.dtype()) && current_context().converted_dtype;
  MODELRUN_CHECK(a.dtype() == DType::Float32 || a.dtype() == DType::Float64 || is_complex(a.dtype()) || was_converted,
                 "Expected a float, double or complex tensor as input. Got {}", a.dtype());
}

void check_square(const Tensor& a) {
  check_matrices(a);
  MODELRUN_CHECK(a.size(-2) == a.size(-1), "A must be batches of square matrices, but they are {} by {} matrices",
                 a.size(-2), a.size(-1));
}

/// A copy that the factorisations may work on.
Tensor widened(const Tensor& tensor) {
  return copy_as(tensor, {promote_types(tensor.dtype(), DType::Float64), Device(), MemoryFormat::Contiguous});
}

/// With the dtype of `model`, and in column-major order, as PyTorch has it from LAPACK.
Tensor narrowed(const Tensor& matrices, const Tensor& model) {
  return copy_as(matrices.transpose(-2, -1), {model.dtype(), Device(), MemoryFormat::Contiguous}).transpose(-2, -1);
}

Tensor adjoint(const Tensor& a) { return op<"aten::mH">(a); }

Tensor diagonal_of(const Tensor& a) { return diagonal_view(a, 0, -2, -1); }

Tensor identities(const Tensor& like, int64_t rows, int64_t columns) {
  Tensor result = zeros(followed_by(batch_of(like), {rows, columns}), promote_types(like.dtype(), DType::Float64));
  diagonal_of(result).fill_(1);
  return result;
}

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

Pair solve(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  check_square(a);
  const bool is_vector = b.dim() == 1 || b.sizes() == a.sizes().slice(0, a.dim() - 1);
  MODELRUN_CHECK(left || !is_vector,
                 "linalg.solve: Vector broadcasting of the left hand side is not supported for left=False.");
  const Tensor factors = widened(a);
  const LuPivots pivots = factor_lu(factors);
  if (check_errors) check_invertible(pivots.info);
  const Tensor wide = widened(matching_source(a, is_vector ? b.unsqueeze(-1) : b, "linalg.solve"));
  const Tensor x = narrowed(lu_solve(factors, pivots.rows, wide, left, false), a);
  return {is_vector ? x.squeeze(-1) : x, pivots.info};
}

Pair invert(const Tensor& a, bool check_errors) {
  check_square(a);
  return solve(a, identities(a, a.size(-1), a.size(-1)).to(a.dtype()), true, check_errors);
}

Tensor inverse(const Tensor& a) { return std::get<0>(invert(a, true)); }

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
      op<"aten::mul.Tensor">(op<"aten::conj">(x), matching_source(x, y, "linalg.vecdot")), Shape{dim});
}

Tensor matrix_power(const Tensor& a, int64_t exponent) {
  MODELRUN_CHECK(a.dim() >= 2 && a.size(-2) == a.size(-1), "A must be batches of square matrices, but has sizes {}",
                 a.sizes());
  if (exponent == 0) return identities(a, a.size(-1), a.size(-1)).to(a.dtype());
  Tensor square = exponent < 0 ? inverse(a) : contiguous_copy(a);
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

void register_orthogonal() {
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
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_lu();
  register_triangular();
  register_orthogonal();
  register_op("aten::nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor", nuclear_norm);
  register_op(
      "aten::nuclear_norm(Tensor self, bool keepdim=False) -> Tensor", +[](const Tensor& a, bool keepdim) {
        MODELRUN_CHECK(a.dim() == 2, "Expected a tensor with 2 dimensions, but got a tensor with {} dimensions",
                       a.dim());
        return nuclear_norm(a, {0, 1}, keepdim);
      });
  register_op("aten::linalg_multi_dot(Tensor[] tensors) -> Tensor", multiply_all, {.any_device = true});
  register_op("aten::chain_matmul(Tensor[] matrices) -> Tensor", multiply_all, {.any_device = true});
  register_op("aten::linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", vector_dot, {.any_device = true});
  for (const char* prefix : {"", "linalg_"}) {
    register_op(fmt::format("aten::{}matrix_power(Tensor self, int n) -> Tensor", prefix), matrix_power);
    register_op(fmt::format("aten::{}matrix_exp(Tensor self) -> Tensor", prefix), matrix_exponential);
  }
}

}  // namespace modelrun
