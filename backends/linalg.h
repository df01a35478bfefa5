#pragma once

#include <modelrun/tensor.h>

/// Matrix factorisations with LAPACK's conventions. They run on the host, whatever the module's device.
/// Each works on a contiguous batch of float64 or complex128 matrices, in place unless it has outputs. Operands of one
/// call have the same batch sizes and dtype, and the caller has checked that their matrices fit each other.
namespace modelrun {

inline Shape batch_of(const Tensor& matrices) { return matrices.sizes().slice(0, matrices.dim() - 2); }

struct LuPivots {
  /// Int32, counting from 1: the row that each row was exchanged with, in turn.
  Tensor rows;
  /// Int32: the first zero on U's diagonal, counting from 1, or 0.
  Tensor info;
};

/// Leaves U, and below it L without its diagonal of ones.
LuPivots factor_lu(const Tensor& matrices);
/// Makes the exchanges that LuPivots::rows lists, or undoes them. Throws for a row that does not exist.
void exchange_rows(const Tensor& matrices, const Tensor& pivots, bool undo);

/// Reads the lower triangle and leaves L. Returns, as int32, the order of the first minor that is not positive, or 0.
Tensor factor_cholesky(const Tensor& matrices);

/// Replaces B by the X of A X = B, reading one triangle of A.
void solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal);

/// Leaves R, and below it the Householder vectors whose product is Q. Returns their scales.
Tensor factor_qr(const Tensor& matrices);

enum class Reflected : uint8_t {
  ByQ,
  ByAdjoint,
  /// By Q, where C holds the first columns of the identity, which takes less work.
  Identity,
};

/// Multiplies C from the left, for the Q that factor_qr() left.
void apply_reflectors(const Tensor& vectors, const Tensor& scales, const Tensor& c, Reflected how);

// These three take finite matrices, and throw if their iteration does not converge. An output for vectors may be
// undefined. It holds one vector in each row, which is column-major order. Results are good to the precision of
// `wanted`.

/// A = U diag(values) V^H, with float64 values that descend. U has as many vectors as there are values, or is square,
/// and V likewise.
void decompose_singular(const Tensor& matrices, DType wanted, const Tensor& values, const Tensor& u, const Tensor& v);
/// Reads the lower triangle. The float64 values ascend.
void decompose_hermitian(const Tensor& matrices, DType wanted, const Tensor& values, const Tensor& vectors);
/// Both outputs are complex128. Each vector has a norm of 1, and its largest element is real.
void decompose_general(const Tensor& matrices, const Tensor& values, const Tensor& vectors);

}  // namespace modelrun
