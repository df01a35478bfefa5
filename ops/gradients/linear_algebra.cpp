// Gradients of inverses, determinants, linear systems and factorisations. Each is written with conjugate transposes,
// from the differential of the equation that defines the operator.

#include "core/base/check.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Tensor lower(const Tensor& x, int64_t diagonal = 0) { return aten("tril", {x, diagonal}); }
Tensor upper(const Tensor& x, int64_t diagonal = 0) { return aten("triu", {x, diagonal}); }
Tensor per_matrix(const Tensor& x) { return x.unsqueeze(-1).unsqueeze(-1); }
Tensor product(const Tensor& a, const Tensor& b, const Tensor& c) { return matmul(matmul(a, b), c); }
Tensor identity(int64_t size, const Tensor& like) { return aten("eye", {size, like.dtype(), Value(), like.device()}); }
Tensor diagonal_part(const Tensor& x) { return upper(lower(x)); }
Tensor joined(const Tensor& a, const Tensor& b, int64_t dim) { return aten("cat", {TensorList{a, b}, dim}); }
Tensor rest(const Tensor& x, int64_t dim, int64_t start) { return x.narrow(dim, start, x.size(dim) - start); }

/// A singular matrix gives what is not finite, and no error.
Tensor inverse(const Tensor& x) { return call_op("aten::linalg_inv_ex", {x}).items()[0].to_tensor(); }

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool is_upper, bool left, bool is_unit = false) {
  return aten("linalg_solve_triangular", {a, b, is_upper, left, is_unit});
}

void determinant(Backward& b) {
  const Tensor& a = b.tensor(0);
  if (!any(is_zero(b.result()))) return b.set(0, per_matrix(b.grad() * conjugate(b.result())) * adjoint(inverse(a)));
  // With no inverse: the cofactor at (i, j) is the determinant with row i replaced by the j-th unit vector.
  const Tensor units = identity(a.size(-1), a);
  TensorList rows;
  for (int64_t row = 0; row < a.size(-1); ++row) {
    const Tensor is_row = units.select(0, row).to(DType::Bool).unsqueeze(1);
    rows.push_back(aten("linalg_det", {aten("where.self", {is_row, units.unsqueeze(1), a.unsqueeze(-3)})}));
  }
  b.set(0, per_matrix(b.grad()) * conjugate(aten("stack", {rows, -2})));
}

void sign_and_log_determinant(Backward& b) {
  Tensor of_logarithm = b.grad(1);
  if (is_complex(b.result().dtype()))
    of_logarithm = aten("complex", {of_logarithm, aten("imag", {b.grad(0) * conjugate(b.result())})});
  b.set(0, per_matrix(of_logarithm) * adjoint(inverse(b.tensor(0))));
}

void solve(Backward& b) {
  const Tensor& a = b.tensor(0);
  const bool left = b[2].to_bool();
  const bool has_vectors = b.sizes(1).size() == 1 || b.sizes(1) == a.sizes().slice(0, a.dim() - 1);
  const auto as_matrices = [&](const Tensor& x) { return has_vectors ? x.unsqueeze(-1) : x; };
  // Expanded, the operands cannot be taken for a batch of vectors.
  const Tensor incoming = as_matrices(b.grad());
  Shape sizes = incoming.sizes().slice(0, incoming.dim() - 2);
  sizes.append({a.size(-1), a.size(-1)});
  const Tensor of_b =
      call_op("aten::linalg_solve_ex", {adjoint(a).expand(sizes), incoming, left}).items()[0].to_tensor();
  b.give(0, [&] {
    const Tensor x = adjoint(as_matrices(b.result()));
    return -(left ? matmul(of_b, x) : matmul(x, of_b));
  });
  b.set(1, has_vectors ? of_b.squeeze(-1) : of_b);
}

void triangular_system(Backward& b) {
  const bool is_upper = b[2].to_bool(), left = b[3].to_bool(), is_unit = b[4].to_bool();
  const Tensor of_b = solve_triangular(adjoint(b.tensor(0)), b.grad(), !is_upper, left, is_unit);
  b.give(0, [&] {
    const Tensor whole = -(left ? matmul(of_b, adjoint(b.result())) : matmul(adjoint(b.result()), of_b));
    return is_upper ? upper(whole, is_unit ? 1 : 0) : lower(whole, is_unit ? -1 : 0);
  });
  b.set(1, of_b);
}

void cholesky(Backward& b) {
  const bool is_upper = b[1].to_bool();
  const Tensor l = is_upper ? adjoint(b.result()) : b.result();
  const Tensor inner = lower(matmul(adjoint(l), is_upper ? adjoint(b.grad()) : b.grad()));
  const Tensor symmetric = (inner + adjoint(lower(inner, -1))) * 0.5;
  b.set(0, solve_triangular(l, solve_triangular(adjoint(l), symmetric, true, true), false, false));
}

/// The gradient of a Cholesky factor, from that of the matrix which it stands for.
Tensor of_cholesky_factor(const Tensor& of_matrix, const Tensor& factor, bool is_upper) {
  const Tensor both = of_matrix + adjoint(of_matrix);
  return is_upper ? matmul(factor, both) : matmul(both, factor);
}

/// Of A = P L U, from the gradients of L and of U. With more columns or rows than a square has, the rest of U or of L
/// is a triangular system with the square's factor.
Tensor of_lu_source(const Tensor& p, const Tensor& l, const Tensor& u, const Tensor& of_l, const Tensor& of_u) {
  const int64_t size = l.size(-1);
  const Tensor l1 = adjoint(l.narrow(-2, 0, size));
  const Tensor u1 = adjoint(u.narrow(-1, 0, size));
  const Tensor right = solve_triangular(l1, rest(of_u, -1, size), true, true, true);
  const Tensor below = solve_triangular(u1, rest(of_l, -2, size), false, false);
  const Tensor of_l1 = lower(of_l.narrow(-2, 0, size) - matmul(right, adjoint(rest(u, -1, size))), -1);
  const Tensor of_u1 = upper(of_u.narrow(-1, 0, size) - matmul(adjoint(rest(l, -2, size)), below));
  const Tensor inner = lower(matmul(l1, of_l1), -1) + upper(matmul(of_u1, u1));
  const Tensor square = solve_triangular(u1, solve_triangular(l1, inner, true, true, true), false, false);
  const Tensor whole = l.size(-2) > size ? joined(square, below, -2) : joined(square, right, -1);
  return p.numel() == 0 ? whole : matmul(p.to(whole.dtype()), whole);
}

void lu_factor(Backward& b) {
  const Value parts = call_op("aten::lu_unpack", {b.result(0), b.result(1)});
  const auto part = [&](size_t index) { return parts.items()[index].to_tensor(); };
  const int64_t size = part(1).size(-1);
  b.set(0, of_lu_source(part(0), part(1), part(2), b.grad().narrow(-1, 0, size), b.grad().narrow(-2, 0, size)));
}

void lu_unpack(Backward& b) {
  const Shape& sizes = b.sizes(0);
  const auto padded = [&](const Tensor& x) {
    return aten("constant_pad_nd", {x, Shape{0, sizes.back() - x.size(-1), 0, sizes[sizes.size() - 2] - x.size(-2)}});
  };
  b.set(0, b[2].to_bool() ? padded(lower(b.grad(1), -1)) + padded(upper(b.grad(2))) : zeros_for(b, 0));
}

/// Takes (LU, pivots, B, left, adjoint).
Value lu_solve(Arguments a) {
  const Tensor& lu = a[0].to_tensor();
  const Tensor p = call_op("aten::lu_unpack", {lu.detach(), a[1]}).items()[0].to_tensor().to(lu.dtype());
  const bool left = a[3].to_bool();
  Tensor x = left ? a[2].to_tensor() : adjoint(a[2].to_tensor());
  if (left != a[4].to_bool()) {
    x = solve_triangular(lu, solve_triangular(lu, matmul(transposed(p), x), false, true, true), true, true);
  } else {
    x = matmul(p, solve_triangular(adjoint(lu), solve_triangular(adjoint(lu), x, false, true), true, true, true));
  }
  return left ? x : adjoint(x);
}

void qr(Backward& b) {
  const Tensor& q = b.result(0);
  const Tensor& r = b.result(1);
  MODELRUN_CHECK(q.dim() > 1, "the derivative of linalg.qr depends on Q, which is not computed when mode='r'");
  MODELRUN_CHECK(r.size(-2) <= r.size(-1),
                 "the QR decomposition is not differentiable when mode='complete' and nrows > ncols");
  // The columns past a square are Q times their part of R, which adds to the gradient of Q.
  const int64_t size = r.size(-2);
  const Tensor r1 = r.narrow(-1, 0, size);
  const Tensor of_rest = rest(b.grad(1), -1, size);
  const Tensor of_q = b.grad(0) + product(q, rest(r, -1, size), adjoint(of_rest));
  const Tensor m = matmul(b.grad(1).narrow(-1, 0, size), adjoint(r1)) - matmul(adjoint(q), of_q);
  const Tensor hermitian = upper(m, 1) + adjoint(upper(m, 1)) + aten("real", {diagonal_part(m)});
  b.set(0, joined(solve_triangular(adjoint(r1), of_q + matmul(q, hermitian), false, false), matmul(q, of_rest), -1));
}

/// Q C or Q^H C, for the Q that is the product of the reflectors.
Tensor reflected(const Tensor& vectors, const Tensor& scales, Tensor c, bool is_adjoint) {
  const int64_t count = scales.size(-1);
  const Tensor all = lower(vectors, -1) +
                     identity(vectors.size(-2), vectors).narrow(1, 0, std::min(vectors.size(-2), vectors.size(-1)));
  for (int64_t step = 0; step < count; ++step) {
    const int64_t index = is_adjoint ? step : count - 1 - step;
    const Tensor v = all.narrow(-1, index, 1);
    const Tensor scale = per_matrix(scales.select(-1, index));
    c = c - matmul(v * (is_adjoint ? conjugate(scale) : scale), matmul(adjoint(v), c));
  }
  return c;
}

void pseudo_inverse(Backward& b) {
  const Tensor& a = b.tensor(0);
  const Tensor x = adjoint(b.result());
  const Tensor g = adjoint(b.grad());
  const Tensor of_columns = product(g, b.result(), x);
  const Tensor of_rows = product(x, b.result(), g);
  b.set(0, of_columns - product(a, b.result(), of_columns) + of_rows - product(of_rows, b.result(), a) -
               product(x, b.grad(), x));
  for (const size_t tolerance : {1, 2}) b.set(tolerance, {});
}

/// The derivative of the exponential at A in a direction is a corner of the exponential of a matrix twice the size.
void matrix_exponential(Backward& b) {
  const Tensor a = adjoint(b.tensor(0));
  const int64_t size = a.size(-1);
  const Tensor blocks = joined(joined(a, b.grad(), -1), joined(zeros_for(b, 0), a, -1), -2);
  b.set(0, aten("linalg_matrix_exp", {blocks}).narrow(-2, 0, size).narrow(-1, size, size));
}

Value matrix_power(Arguments a) {
  const int64_t exponent = a[1].to_int();
  Tensor square = exponent < 0 ? aten("linalg_inv", {a[0]}) : a[0].to_tensor();
  Tensor result = a[0].to_tensor() * 0 + identity(square.size(-1), square);
  for (uint64_t rest = exponent < 0 ? -static_cast<uint64_t>(exponent) : exponent; rest != 0; rest /= 2) {
    if (rest % 2 == 1) result = matmul(result, square);
    if (rest > 1) square = matmul(square, square);
  }
  return result;
}

void define_inverses() {
  define_nonholomorphic({"linalg_inv", "linalg_inv_ex", "inverse"}, kSavesResults,
                        [](Backward& b) { b.set(0, -product(adjoint(b.result()), b.grad(), adjoint(b.result()))); });
  define_nonholomorphic({"linalg_pinv", "pinverse"}, kSavesEverything, pseudo_inverse);
  define_nonholomorphic({"linalg_det", "det"}, kSavesEverything, determinant);
  define_nonholomorphic({"linalg_slogdet", "slogdet"}, kSavesEverything, sign_and_log_determinant);
  define_nonholomorphic({"logdet"}, kSavesArguments,
                        [](Backward& b) { b.set(0, per_matrix(b.grad()) * adjoint(inverse(b.tensor(0)))); });
  define_nonholomorphic({"linalg_matrix_exp", "matrix_exp"}, kSavesArguments, matrix_exponential);
  define_by_parts({"linalg_matrix_power", "matrix_power"}, matrix_power);
}

void define_systems() {
  define({"linalg_vander"}, Rule::Kind::Composite);
  define_by_parts({"linalg_tensorinv"}, [](Arguments a) -> Value {
    const int64_t side = a[0].to_tensor().sizes().slice(0, a[1].to_int()).product();
    return aten("linalg_inv", {a[0].to_tensor().reshape({side, side})});
  });
  define_by_parts({"linalg_tensorsolve"}, [](Arguments a) -> Value {
    const Shape moved = a[2].is_none() ? Shape() : a[2].to_shape();
    Shape ends;
    for (int64_t dim = -std::ssize(moved); dim < 0; ++dim) ends.push_back(dim);
    const int64_t side = a[1].to_tensor().numel();
    return aten("linalg_solve",
                {aten("movedim.intlist", {a[0], moved, ends}).reshape({side, side}), a[1].to_tensor().reshape({side})});
  });
  define_nonholomorphic({"linalg_solve", "linalg_solve_ex"}, saves_always<bit(0) | kResults>, solve);
  define_nonholomorphic({"linalg_solve_triangular"}, saves_always<bit(0) | kResults>, triangular_system);
  define_by_parts({"triangular_solve"}, [](Arguments a) {
    const bool transposes = a[3].to_bool();
    const Tensor x = solve_triangular(transposes ? transposed(a[1].to_tensor()) : a[1].to_tensor(), a[0].to_tensor(),
                                      a[2].to_bool() != transposes, true, a[4].to_bool());
    Shape sizes = x.sizes();
    sizes.back() = x.size(-2);
    return Value::tuple({x, a[1].to_tensor().expand(sizes)});
  });
  define_nonholomorphic({"cholesky_solve"}, saves_always<bit(1) | kResults>, [](Backward& b) {
    const Tensor of_b = aten("cholesky_solve", {b.grad(), b[1], b[2]});
    b.set(0, of_b);
    b.give(1, [&] { return of_cholesky_factor(-matmul(of_b, adjoint(b.result())), b.tensor(1), b[2].to_bool()); });
  });
  define_nonholomorphic({"cholesky_inverse"}, kSavesEverything, [](Backward& b) {
    b.set(0, of_cholesky_factor(-product(b.result(), b.grad(), b.result()), b.tensor(0), b[1].to_bool()));
  });
  define_by_parts({"linalg_lu_solve"}, lu_solve);
  define_by_parts({"lu_solve"}, [](Arguments a) { return lu_solve(ValueList{a[1], a[2], a[0], true, false}); });
}

void define_factorisations() {
  define_nonholomorphic({"linalg_cholesky", "linalg_cholesky_ex", "cholesky"}, kSavesResults, cholesky);
  define_nonholomorphic({"linalg_lu_factor", "linalg_lu_factor_ex", "_lu_with_info"}, kSavesResults, lu_factor);
  define_nonholomorphic({"linalg_lu"}, kSavesResults, [](Backward& b) {
    b.set(0, of_lu_source(b.result(0).detach(), b.result(1), b.result(2), b.grad(1), b.grad(2)));
  });
  define_nonholomorphic({"lu_unpack"}, kSavesNothing, lu_unpack);
  define_nonholomorphic({"linalg_qr", "qr"}, kSavesResults, qr);
  define_by_parts({"linalg_householder_product", "orgqr"}, [](Arguments a) -> Value {
    const Tensor& vectors = a[0].to_tensor();
    const Tensor start = vectors * 0 + identity(vectors.size(-2), vectors).narrow(1, 0, vectors.size(-1));
    return reflected(vectors, a[1].to_tensor(), start, false);
  });
  define_by_parts({"ormqr"}, [](Arguments a) -> Value {
    const Tensor vectors = a[0].to_tensor().narrow(-1, 0, a[1].to_tensor().size(-1));
    if (a[3].to_bool()) return reflected(vectors, a[1].to_tensor(), a[2].to_tensor(), a[4].to_bool());
    return adjoint(reflected(vectors, a[1].to_tensor(), adjoint(a[2].to_tensor()), !a[4].to_bool()));
  });
}

}  // namespace

MODELRUN_GRADIENTS() {
  define_inverses();
  define_systems();
  define_factorisations();
}

}  // namespace modelrun::autograd
