#include "backends/cpu/linalg/eigen.h"
// eigen.h must come first.
#include <Eigen/Eigenvalues>

namespace modelrun {
namespace {

constexpr int64_t kCopies = 6;

/// Scales rows and columns by powers of two until their norms are alike, as LAPACK does, since the error of each
/// eigenvalue follows the norm of the whole matrix. Returns what the elements of its vectors must then be scaled by.
template <class T>
Eigen::VectorXd balance(Eigen::MatrixX<T>& a) {
  constexpr int kMaxSweeps = 64;
  Eigen::VectorXd scales = Eigen::VectorXd::Ones(a.rows());
  bool has_changed = true;
  for (int sweep = 0; has_changed && sweep < kMaxSweeps; ++sweep) {
    has_changed = false;
    for (Eigen::Index i = 0; i < a.rows(); ++i) {
      const double ratio = a.row(i).norm() / a.col(i).norm();
      if (!std::isnormal(ratio)) continue;
      const double factor = std::ldexp(1.0, static_cast<int>(std::log2(ratio) / 2));
      if (factor == 1) continue;
      a.col(i) *= factor;
      a.row(i) /= factor;
      scales[i] *= factor;
      has_changed = true;
    }
  }
  return scales;
}

/// Gives each row a norm of 1, and makes its largest element real.
void normalize_vectors(const cpu::Matrix<cpu::Complex>& vectors, const Eigen::VectorXd& scales) {
  for (int64_t row = 0; row < vectors.rows; ++row) {
    const std::span vector(vectors[row], vectors.columns);
    double norm = 0;
    for (int64_t i = 0; i < vectors.columns; ++i) norm = std::hypot(norm, std::abs(vector[i] *= scales[i]));
    cpu::Complex& largest = *std::ranges::max_element(vector, {}, [](cpu::Complex z) { return std::norm(z); });
    const cpu::Complex turn = largest.imag() == 0 ? 1 : std::conj(largest) / std::abs(largest);
    for (cpu::Complex& element : vector) element *= turn / norm;
    largest.imag(0);
  }
}

}  // namespace

void decompose_general(const Tensor& matrices, const Tensor& values, const Tensor& vectors) {
  cpu::for_matrix_ranges(matrices, [&]<class T>(const cpu::Matrix<T>& first, int64_t begin, int64_t end) {
    using Solver = std::conditional_t<std::is_same_v<T, double>, Eigen::EigenSolver<Eigen::MatrixX<T>>,
                                      Eigen::ComplexEigenSolver<Eigen::MatrixX<T>>>;
    cpu::check_workspace(first, kCopies);
    Solver solver(first.rows);
    Eigen::MatrixX<T> matrix;
    for (int64_t index = begin; index < end; ++index) {
      matrix = cpu::as_eigen(first.at(index));
      const Eigen::VectorXd scales = balance(matrix);
      cpu::check_converged(solver.compute(matrix, vectors.defined()).info() == Eigen::Success);
      std::ranges::copy(solver.eigenvalues(), values.data<cpu::Complex>() + index * first.rows);
      if (!vectors.defined()) continue;
      const cpu::Matrix<cpu::Complex> found = cpu::Matrix<cpu::Complex>(vectors).at(index);
      cpu::rows_as_columns(found) = solver.eigenvectors();
      normalize_vectors(found, scales);
    }
  });
}

}  // namespace modelrun
