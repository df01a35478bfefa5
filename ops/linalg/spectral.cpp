// Singular values and eigenvalues, and what follows from them.

#include <modelrun/tensor_math.h>

#include "backends/linalg.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/indexing/indexing.h"
#include "ops/linalg/operands.h"
#include "ops/support/promotion.h"
#include "ops/support/tensor_options.h"

namespace modelrun::linalg {
namespace {

bool is_finite(const Tensor& a) { return op<"aten::all">(op<"aten::isfinite">(a)).item<bool>(); }

Tensor finite_and_wide(const Tensor& a) {
  Tensor wide = widened(a);
  MODELRUN_CHECK(is_finite(wide), "the input matrix contained non-finite values.");
  return wide;
}

Tensor vectors_for(const Tensor& wide, int64_t count, int64_t length) {
  // A matrix without elements is not decomposed, and any orthonormal vectors are right for it.
  if (wide.numel() == 0) return identities(wide, count, length);
  return empty(followed_by(batch_of(wide), {count, length}), wide.dtype());
}

enum class Vectors : uint8_t { None, Thin, Full };

/// U, the singular values and V, in double precision.
Triple wide_svd(const Tensor& a, Vectors wanted) {
  check_matrices(a);
  const Tensor wide = finite_and_wide(a);
  const int64_t rows = a.size(-2), columns = a.size(-1), count = std::min(rows, columns);
  const Tensor values = empty(followed_by(batch_of(a), {count}), DType::Float64);
  if (wanted == Vectors::None) {
    decompose_singular(wide, a.dtype(), values, {}, {});
    return {Tensor(), values, Tensor()};
  }
  const Tensor u = vectors_for(wide, wanted == Vectors::Full ? rows : count, rows);
  const Tensor v = vectors_for(wide, wanted == Vectors::Full ? columns : count, columns);
  decompose_singular(wide, a.dtype(), values, u, v);
  return {u.transpose(-2, -1), values, v.transpose(-2, -1)};
}

Triple svd(const Tensor& a, bool full_matrices, bool computes_vectors, const Value& driver) {
  MODELRUN_CHECK(driver.is_none(),
                 "keyword argument `driver=` is only supported on CUDA inputs with cuSOLVER backend.");
  const auto [u, values, v] = wide_svd(a, !computes_vectors ? Vectors::None
                                          : full_matrices   ? Vectors::Full
                                                            : Vectors::Thin);
  const Tensor narrow_values = values.to(real_dtype(a.dtype()));
  if (!computes_vectors) return {empty({0}, a.dtype()), narrow_values, empty({0}, a.dtype())};
  return {narrowed(u, a), narrow_values, narrowed(adjoint(v), a)};
}

Tensor singular_values(const Tensor& a, const Value& /*driver*/) { return std::get<1>(svd(a, false, false, {})); }

Triple legacy_svd(const Tensor& a, bool is_thin, bool computes_vectors) {
  const auto [u, values, v_adjoint] = svd(a, !is_thin, computes_vectors, {});
  if (computes_vectors) return {u, values, adjoint(v_adjoint)};
  const auto square = [&](int64_t side) { return zeros(followed_by(batch_of(a), {side, side}), a.dtype()); };
  return {square(a.size(-2)), values, square(a.size(-1))};
}

Pair hermitian_eigen(const Tensor& a, std::string_view triangle, bool computes_vectors) {
  check_square(a);
  const bool is_upper = triangle == "U" || triangle == "u";
  MODELRUN_CHECK(is_upper || triangle == "L" || triangle == "l", "Expected UPLO argument to be 'L' or 'U', but got {}",
                 triangle);
  const Tensor wide = widened(is_upper ? adjoint(a) : a);
  MODELRUN_CHECK(is_finite(wide) || is_finite(op<"aten::tril">(wide)), "the input matrix contained non-finite values.");
  const int64_t side = a.size(-1);
  const Tensor values = empty(followed_by(batch_of(a), {side}), DType::Float64);
  const Tensor vectors = computes_vectors ? vectors_for(wide, side, side) : Tensor();
  decompose_hermitian(wide, a.dtype(), values, vectors);
  return {values.to(real_dtype(a.dtype())),
          computes_vectors ? narrowed(vectors.transpose(-2, -1), a) : empty({0}, a.dtype())};
}

Pair general_eigen(const Tensor& a, bool computes_vectors) {
  check_square(a);
  const DType dtype = promote_types(a.dtype(), DType::Complex64);
  const Tensor values = empty(followed_by(batch_of(a), {a.size(-1)}), DType::Complex128);
  const Tensor vectors = computes_vectors ? empty(a.sizes(), DType::Complex128) : Tensor();
  decompose_general(finite_and_wide(a), values, vectors);
  return {values.to(dtype), computes_vectors ? vectors.to(dtype).transpose(-2, -1) : Tensor()};
}

Tensor nuclear_norm(const Tensor& a, const Shape& dims, bool keepdim) {
  MODELRUN_CHECK(dims.size() == 2, "nuclear norm requires a 'dim' argument of size 2, but got {}", dims);
  return op<"aten::linalg_matrix_norm.str_ord">(a, "nuc", dims, keepdim);
}

/// The whole of a Hermitian matrix from its lower triangle, or else the matrix as it is.
Tensor completed(const Tensor& a, bool hermitian) {
  check_matrices(a);
  if (!hermitian || a.numel() == 0) return a;
  check_square(a);
  const Tensor below = op<"aten::tril">(a, -1);
  // The diagonal's imaginary parts are not read either.
  const Tensor diagonal = op<"aten::real">(op<"aten::diagonal">(a, 0, -2, -1));
  return below + adjoint(below) + op<"aten::diag_embed">(diagonal);
}

double default_tolerance(const Tensor& a) {
  return (real_dtype(a.dtype()) == DType::Float64 ? 0x1p-52 : 0x1p-23) *
         static_cast<double>(std::max(a.size(-2), a.size(-1)));
}

/// Whether each of the singular values of `a` exceeds both `absolute`, and `relative` times the largest.
Tensor significant(const Tensor& a, const Tensor& values, const Value& absolute, const Value& relative) {
  const auto tolerance = [](const Value& given, double fallback) {
    const Tensor each = given.is_tensor() ? given.to_tensor()
                                          : full({}, given.is_none() ? fallback : given.to_double(), DType::Float64);
    MODELRUN_CHECK(!is_complex(each.dtype()), "a tolerance of complex type is not supported");
    return each.unsqueeze(-1);
  };
  const Tensor floor = tolerance(absolute, 0);
  Tensor share = tolerance(relative, default_tolerance(a));
  if (relative.is_none()) share = share * op<"aten::le.Scalar">(floor, 0);
  const Tensor largest = values.narrow(-1, 0, std::min<int64_t>(values.size(-1), 1));
  return op<"aten::gt.Tensor">(values, op<"aten::maximum">(floor, share * largest));
}

Tensor count_true(const Tensor& flags) { return op<"aten::sum.dim_IntList">(flags, Shape{-1}); }

/// V diag(1 / values) U^H, over the values that are `kept`, as its two factors.
Pair inverse_factors(const Triple& decomposition, const Tensor& kept) {
  const auto& [u, values, v] = decomposition;
  return {v * op<"aten::where.ScalarOther">(kept, 1 / values, 0).unsqueeze(-2), adjoint(u)};
}

Tensor pseudo_inverse(const Tensor& a, const Value& absolute, const Value& relative, bool hermitian) {
  const Triple parts = wide_svd(completed(a, hermitian), Vectors::Thin);
  const auto [left, right] = inverse_factors(parts, significant(a, std::get<1>(parts), absolute, relative));
  return matmul(left, right).to(a.dtype());
}

Tensor matrix_rank(const Tensor& a, const Value& absolute, const Value& relative, bool hermitian) {
  return count_true(significant(a, std::get<1>(wide_svd(completed(a, hermitian), Vectors::None)), absolute, relative));
}

/// The least-squares solution from QR factors, which is far quicker, if every matrix surely has independent columns.
Tensor solve_if_full_rank(const Tensor& a, const Tensor& b, double tolerance) {
  const int64_t columns = a.size(-1);
  if (a.size(-2) < columns || a.numel() == 0 || batch_of(a) != batch_of(b)) return {};
  const Tensor factors = widened(a);
  const Tensor scales = factor_qr(factors);
  const Tensor r = op<"aten::triu">(factors.narrow(-2, 0, columns)).contiguous();
  const Tensor inverse = identities(a, columns, columns);
  solve_triangular(r, inverse, true, false);
  const auto norm = [](const Tensor& x) { return op<"aten::linalg_vector_norm">(x, 2, Shape{-2, -1}); };
  if (!op<"aten::all">(op<"aten::lt.Scalar">(norm(r) * norm(inverse) * tolerance, 1)).item<bool>()) return {};
  const Tensor projected = widened(b);
  apply_reflectors(factors, scales, projected, Reflected::ByAdjoint);
  Tensor x = projected.narrow(-2, 0, columns).contiguous();
  solve_triangular(r, x, true, false);
  return x;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> least_squares(const Tensor& a, const Tensor& given,
                                                         std::optional<double> rcond,
                                                         std::optional<std::string_view> named_driver) {
  check_matrices(a);
  std::string driver(named_driver.value_or("gelsy"));
  std::ranges::transform(driver, driver.begin(), [](char letter) { return static_cast<char>(letter | ' '); });
  const bool gives_values = driver == "gelsd" || driver == "gelss";
  MODELRUN_CHECK(gives_values || driver == "gels" || driver == "gelsy",
                 "parameter `driver` should be one of (gels, gelsy, gelsd, gelss)");
  MODELRUN_CHECK(given.dim() >= 1 && a.dim() - given.dim() >= 0 && a.dim() - given.dim() <= 1,
                 "input.dim() must be greater or equal to other.dim() and (input.dim() - other.dim()) <= 1");
  const bool is_vector = given.dim() == 1 || given.sizes() == a.sizes().slice(0, a.dim() - 1);
  const Tensor operand = matching_source(a, is_vector ? given.unsqueeze(-1) : given, "linalg.lstsq");
  MODELRUN_CHECK(operand.size(-2) == a.size(-2), "input.size(-2) should match other.size(-2), but they are {} and {}",
                 a.size(-2), operand.size(-2));
  const Tensor b = widened(operand.expand(followed_by(broadcast_sizes(batch_of(a), batch_of(operand)), {-1, -1})));
  // LAPACK takes a negative tolerance for the machine's precision, and `gels` trusts the rank to be full.
  const double precision = default_tolerance(a) / static_cast<double>(std::max<int64_t>({a.size(-2), a.size(-1), 1}));
  const double tolerance = driver == "gels"       ? 0
                           : rcond < 0.0 && rcond ? precision
                                                  : rcond.value_or(default_tolerance(a));

  const DType real = real_dtype(a.dtype());
  Tensor x = gives_values ? Tensor() : solve_if_full_rank(a, b, tolerance);
  Tensor rank = full(batch_of(a), a.size(-1), DType::Int64);
  Tensor values = empty({0}, real);
  if (!x.defined()) {
    const Triple parts = wide_svd(a, Vectors::Thin);
    const Tensor kept = significant(a, std::get<1>(parts), 0.0, tolerance);
    MODELRUN_CHECK(driver != "gels" || op<"aten::all">(kept).item<bool>(),
                   "The least squares solution could not be computed because the input matrix does not have full rank");
    const auto [left, right] = inverse_factors(parts, kept);
    x = matmul(left, matmul(right, b));
    rank = count_true(kept);
    if (gives_values) values = std::get<1>(parts).to(real);
  }
  Tensor residuals = empty({0}, real);
  if (a.size(-2) > a.size(-1) && driver != "gelsy" &&
      op<"aten::all">(op<"aten::eq.Scalar">(rank, a.size(-1))).item<bool>())
    residuals = op<"aten::square">(op<"aten::linalg_vector_norm">(matmul(widened(a), x) - b, 2, Shape{-2})).to(real);
  x = narrowed(x, a);
  return {is_vector ? x.squeeze(-1) : x, residuals, driver == "gels" ? empty({0}, DType::Int64) : rank, values};
}

Tensor condition_number(const Tensor& a, const Value& given_order) {
  check_matrices(a);
  const Value order = given_order.is_none() ? Value(2) : given_order;
  if (order.is_string()) {
    MODELRUN_CHECK(order.to_string() == "fro" || order.to_string() == "nuc", "linalg.cond got an invalid norm type: {}",
                   order.to_string());
  } else {
    const double size = std::abs(order.to_double());
    MODELRUN_CHECK(size == 1 || size == 2 || std::isinf(size), "linalg.cond got an invalid norm type: {}",
                   order.repr());
    if (a.numel() == 0) return zeros(batch_of(a), real_dtype(a.dtype()));
    if (size == 2) {
      const Tensor values = singular_values(a, {});
      const Tensor largest = values.select(-1, 0), least = values.select(-1, -1);
      return order.to_double() > 0 ? largest / least : least / largest;
    }
  }
  check_square(a);
  const auto norm = [&](const Tensor& x) {
    return order.is_string() ? op<"aten::linalg_matrix_norm.str_ord">(x, order)
                             : op<"aten::linalg_matrix_norm">(x, order);
  };
  const Value inversion = invoke<"aten::linalg_inv_ex">(a);
  const Tensor is_singular = op<"aten::gt.Scalar">(inversion.items()[1], 0);
  const Tensor inverse =
      op<"aten::masked_fill.Scalar">(inversion.items()[0], is_singular.unsqueeze(-1).unsqueeze(-1), 0);
  const Tensor product = norm(a) * norm(inverse);
  return op<"aten::masked_fill.Scalar">(product, op<"aten::logical_or">(is_singular, op<"aten::isnan">(product)),
                                        INFINITY);
}

void register_decompositions() {
  constexpr std::string_view kSingular = "*, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)";
  register_op(fmt::format("aten::_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, {}", kSingular),
              svd);
  register_op(
      fmt::format("aten::linalg_svd(Tensor A, bool full_matrices=True, {}", kSingular),
      [](const Tensor& a, bool full_matrices, const Value& driver) { return svd(a, full_matrices, true, driver); });
  register_op("aten::svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)",
              legacy_svd);
  register_op("aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor", singular_values);

  constexpr std::string_view kEigen = "-> (Tensor eigenvalues, Tensor eigenvectors)";
  register_op(fmt::format("aten::_linalg_eigh(Tensor A, str UPLO=\"L\", bool compute_v=True) {}", kEigen),
              hermitian_eigen);
  register_op(fmt::format("aten::linalg_eigh(Tensor self, str UPLO=\"L\") {}", kEigen),
              [](const Tensor& a, std::string_view triangle) { return hermitian_eigen(a, triangle, true); });
  register_op(
      "aten::linalg_eigvalsh(Tensor self, str UPLO=\"L\") -> Tensor",
      [](const Tensor& a, std::string_view triangle) { return std::get<0>(hermitian_eigen(a, triangle, false)); });
  register_op(fmt::format("aten::linalg_eig(Tensor self) {}", kEigen),
              [](const Tensor& a) { return general_eigen(a, true); });
  for (const char* name : {"linalg_eigvals", "_linalg_eigvals"}) {
    register_op(fmt::format("aten::{}(Tensor self) -> Tensor", name),
                [](const Tensor& a) { return std::get<0>(general_eigen(a, false)); });
  }
}

void register_ranks() {
  constexpr std::string_view kTolerances =
      "aten::linalg_{0}.atol_rtol_{1}(Tensor {2}, *, {3}? atol=None, {3}? rtol=None, bool hermitian=False) -> Tensor";
  register_op(fmt::format(kTolerances, "pinv", "float", "self", "float"), pseudo_inverse);
  register_op(fmt::format(kTolerances, "pinv", "tensor", "self", "Tensor"), pseudo_inverse);
  register_op(fmt::format(kTolerances, "matrix_rank", "float", "self", "float"), matrix_rank);
  register_op(fmt::format(kTolerances, "matrix_rank", "tensor", "input", "Tensor"), matrix_rank);
  for (const char* opening : {"(Tensor self, float", ".rcond_tensor(Tensor self, Tensor"}) {
    register_op(
        fmt::format("aten::linalg_pinv{} rcond, bool hermitian=False) -> Tensor", opening),
        [](const Tensor& a, const Value& share, bool hermitian) { return pseudo_inverse(a, 0.0, share, hermitian); });
  }
  for (const char* opening : {"(Tensor self, float", ".tol_tensor(Tensor input, Tensor"}) {
    register_op(
        fmt::format("aten::linalg_matrix_rank{} tol, bool hermitian=False) -> Tensor", opening),
        [](const Tensor& a, const Value& floor, bool hermitian) { return matrix_rank(a, floor, 0.0, hermitian); });
  }
  register_op("aten::pinverse(Tensor self, float rcond=1e-15) -> Tensor",
              [](const Tensor& a, double share) { return pseudo_inverse(a, 0.0, share, false); });
  register_op(
      "aten::linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> "
      "(Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)",
      least_squares);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_decompositions();
  register_ranks();
  register_op("aten::linalg_cond(Tensor self, Scalar? p=None) -> Tensor", condition_number);
  register_op("aten::linalg_cond.p_str(Tensor self, str p) -> Tensor", condition_number);
  register_op("aten::nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor", nuclear_norm);
  register_op(
      "aten::nuclear_norm(Tensor self, bool keepdim=False) -> Tensor", +[](const Tensor& a, bool keepdim) {
        MODELRUN_CHECK(a.dim() == 2, "Expected a tensor with 2 dimensions, but got a tensor with {} dimensions",
                       a.dim());
        return nuclear_norm(a, {0, 1}, keepdim);
      });
}

}  // namespace modelrun::linalg
