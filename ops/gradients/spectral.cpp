// Gradients of the eigenvalue and singular value decompositions, and of what is computed from them.

#include "core/base/check.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor diagonal_of(const Tensor& x) { return aten("diagonal", {x, 0, -2, -1}); }
Tensor on_diagonal(const Tensor& x) { return aten("diag_embed", {x}); }
Tensor skew(const Tensor& x) { return x - adjoint(x); }

/// x[i][j] / (values[j] - values[i]), and 0 on the diagonal.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  const Tensor is_diagonal = aten("eye", {values.size(-1), DType::Bool, Value(), values.device()});
  const Tensor gaps = aten("masked_fill.Scalar", {values.unsqueeze(-2) - values.unsqueeze(-1), is_diagonal, 1});
  return aten("masked_fill.Scalar", {x / gaps, is_diagonal, 0});
}

/// `turning` is how the loss changes with each vector's phase, which the decomposition leaves free.
void check_phase_is_free(const Tensor& turning) {
  constexpr double kTolerance = 1e-2;
  MODELRUN_CHECK(
      !is_complex(turning.dtype()) || !any(aten("gt.Scalar", {aten("abs", {aten("imag", {turning})}), kTolerance})),
      "the vectors of a complex decomposition are specified only up to a phase, and the result depends on it");
}

void singular_values(Backward& b) {
  const Tensor& s = b.result(1);
  const int64_t rank = s.size(-1);
  const Tensor u = b.result(0).narrow(-1, 0, rank);
  const Tensor vh = b.result(2).narrow(-2, 0, rank);
  // Equal singular values do no harm unless the vectors matter.
  if (!b.has_grad(0) && !b.has_grad(2)) return b.set(0, matmul(u * b.grad(1).unsqueeze(-2), vh));
  const Tensor of_u = b.grad(0).narrow(-1, 0, rank);
  const Tensor of_vh = b.grad(2).narrow(-2, 0, rank);
  const Tensor left = skew(matmul(adjoint(u), of_u));
  const Tensor right = skew(matmul(vh, adjoint(of_vh)));
  check_phase_is_free(diagonal_of(left + right));
  Tensor core = over_gaps(left * s.unsqueeze(-2) + s.unsqueeze(-1) * right, s * s) + on_diagonal(b.grad(1));
  if (is_complex(u.dtype())) core = core + on_diagonal(diagonal_of(left) / (s * 2));
  Tensor gradient = matmul(matmul(u, core), vh);
  // The longer vectors can also turn out of their own span.
  if (u.size(-2) > rank && b.has_grad(0)) {
    const Tensor scaled = of_u / s.unsqueeze(-2);
    gradient = gradient + matmul(scaled - matmul(u, matmul(adjoint(u), scaled)), vh);
  } else if (vh.size(-1) > rank && b.has_grad(2)) {
    const Tensor scaled = of_vh / s.unsqueeze(-1);
    gradient = gradient + matmul(u, scaled - matmul(matmul(scaled, adjoint(vh)), vh));
  }
  b.set(0, gradient);
}

template <bool IsHermitian>
void eigenvalues(Backward& b) {
  const Tensor& v = b.result(1);
  Tensor core = on_diagonal(b.grad(0)).to(v.dtype());
  if (b.has_grad(1)) {
    const Tensor inner = matmul(adjoint(v), b.grad(1));
    check_phase_is_free(diagonal_of(inner));
    // The vectors keep their length.
    const Tensor turning = IsHermitian
                               ? skew(inner) * 0.5
                               : inner - matmul(adjoint(v), v * aten("real", {diagonal_of(inner)}).unsqueeze(-2));
    core = core + over_gaps(turning, conjugate(b.result(0)));
  }
  const Tensor rest = matmul(core, adjoint(v));
  b.set(0, IsHermitian ? matmul(v, rest) : aten("linalg_solve", {adjoint(v), rest}));
}

/// Gives the solution and the residuals.
Value least_squares(Arguments a) {
  const Tensor& matrix = a[0].to_tensor();
  const Tensor& given = a[1].to_tensor();
  const bool has_vectors = given.dim() == 1 || given.sizes() == matrix.sizes().slice(0, matrix.dim() - 1);
  const Tensor targets = has_vectors ? given.unsqueeze(-1) : given;
  const Tensor inverse =
      a[2].is_none() ? aten("linalg_pinv.atol_rtol_float", {matrix}) : aten("pinverse", {matrix, a[2]});
  const Tensor solution = matmul(inverse, targets);
  const Tensor errors = matmul(matrix, solution) - targets;
  return Value::tuple({solution, aten("sum.dim_IntList", {aten("real", {errors * conjugate(errors)}), Shape{-2}})});
}

Value condition_number(Arguments a) {
  if (a[1].is_none() || (!a[1].is_string() && std::abs(a[1].to_double()) == 2)) {
    const Tensor s = aten("linalg_svdvals", {a[0]});
    if (s.numel() == 0) return aten("sum.dim_IntList", {s, Shape{-1}});
    const bool is_inverted = !a[1].is_none() && a[1].to_double() < 0;
    return s.select(-1, is_inverted ? -1 : 0) / s.select(-1, is_inverted ? 0 : -1);
  }
  const char* norm = a[1].is_string() ? "linalg_matrix_norm.str_ord" : "linalg_matrix_norm";
  return aten(norm, {a[0], a[1]}) * aten(norm, {call_op("aten::linalg_inv_ex", {a[0]}).items()[0], a[1]});
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_nonholomorphic({"linalg_svd"}, kSavesResults, singular_values);
  define_nonholomorphic({"linalg_eigh"}, kSavesResults, eigenvalues<true>);
  define_nonholomorphic({"linalg_eig"}, kSavesResults, eigenvalues<false>);
  // These may have left out the vectors, which the gradient needs.
  define_by_parts({"_linalg_svd"}, [](Arguments a) { return call_op("aten::linalg_svd", {a[0], a[1]}); });
  define_by_parts({"svd"}, [](Arguments a) {
    const Value parts = call_op("aten::linalg_svd", {a[0], !a[1].to_bool()});
    return Value::tuple({parts.items()[0], parts.items()[1], adjoint(parts.items()[2].to_tensor())});
  });
  define_by_parts({"linalg_svdvals"},
                  [](Arguments a) -> Value { return call_op("aten::linalg_svd", {a[0], false}).items()[1]; });
  define_by_parts({"_linalg_eigh", "linalg_eigvalsh"},
                  [](Arguments a) { return call_op("aten::linalg_eigh", {a[0], a[1]}); });
  define_by_parts({"linalg_eigvals", "_linalg_eigvals"},
                  [](Arguments a) { return call_op("aten::linalg_eig", {a[0]}); });
  define_by_parts({"linalg_lstsq"}, least_squares);
  define_by_parts({"linalg_cond"}, condition_number);
}

}  // namespace modelrun::autograd
