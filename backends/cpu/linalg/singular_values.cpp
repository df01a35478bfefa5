#include "backends/cpu/linalg/eigen.h"
// eigen.h must come first.
#include <Eigen/SVD>

// Eigen would rather have the choice of vectors as a template argument, and each choice takes as long to compile.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace modelrun {

void decompose_singular(const Tensor& matrices, const Tensor& values, const Tensor& u, const Tensor& v) {
  unsigned options = 0;
  if (u.defined()) options |= u.size(-2) == u.size(-1) ? Eigen::ComputeFullU : Eigen::ComputeThinU;
  if (v.defined()) options |= v.size(-2) == v.size(-1) ? Eigen::ComputeFullV : Eigen::ComputeThinV;
  cpu::for_matrix_ranges(matrices, [&]<class T>(const cpu::Matrix<T>& first, int64_t begin, int64_t end) {
    // Large complex matrices are too rare to be worth a second copy of the divide-and-conquer solver.
    using Solver = std::conditional_t<std::is_same_v<T, double>, Eigen::BDCSVD<Eigen::MatrixX<T>>,
                                      Eigen::JacobiSVD<Eigen::MatrixX<T>>>;
    constexpr int64_t kCopies = 12;
    cpu::check_workspace(first, kCopies);
    Solver solver(first.rows, first.columns, options);
    Eigen::MatrixX<T> matrix;
    const int64_t count = std::min(first.rows, first.columns);
    for (int64_t index = begin; index < end; ++index) {
      matrix = cpu::as_eigen(first.at(index));
      cpu::check_converged(solver.compute(matrix).info());
      std::ranges::copy(solver.singularValues(), values.data<double>() + index * count);
      if (u.defined()) cpu::rows_as_columns(cpu::Matrix<T>(u).at(index)) = solver.matrixU();
      if (v.defined()) cpu::rows_as_columns(cpu::Matrix<T>(v).at(index)) = solver.matrixV();
    }
  });
}

}  // namespace modelrun
