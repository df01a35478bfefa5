#include "backends/cpu/linalg/blocked_factors.h"

#include "backends/cpu/linalg/eigen.h"
// eigen.h must come first.
#include <Eigen/Cholesky>
#include <Eigen/LU>

namespace modelrun::cpu {
namespace {

using InPlace = Eigen::Ref<Eigen::MatrixXd>;

/// A copy in Eigen's own order, in which its steps along a column are vectorised.
class ColumnMajor {
 public:
  explicit ColumnMajor(const Matrix<double>& source)
      : source_(from_blob(source.data, {source.rows, source.columns})),
        copy_(empty({source.columns, source.rows}, DType::Float64).transpose(0, 1)) {
    check_workspace(source, 0);
    copy_.copy_(source_);
  }

  Eigen::Map<Eigen::MatrixXd> matrix() const { return {copy_.data<double>(), copy_.size(0), copy_.size(1)}; }
  void write_back() const { source_.copy_(copy_); }

 private:
  Tensor source_;
  Tensor copy_;
};

}  // namespace

void factor_lu_blocked(const Matrix<double>& a, int32_t* pivots) {
  const ColumnMajor work(a);
  InPlace factors = work.matrix();
  const Eigen::PartialPivLU<InPlace> lu(factors);
  work.write_back();
  // Eigen tells where each row ends up, which only one series of exchanges with later rows brings about.
  const auto& destinations = lu.permutationP().indices();
  CachedVector<int32_t> bound_for(destinations.begin(), destinations.end());
  for (int32_t step = 0; step < a.rows; ++step) {
    const auto found = std::find(bound_for.begin() + step, bound_for.end(), step);
    pivots[step] = static_cast<int32_t>(found - bound_for.begin()) + 1;
    std::swap(bound_for[step], *found);
  }
}

bool factor_cholesky_blocked(const Matrix<double>& a) {
  const ColumnMajor work(a);
  InPlace factor = work.matrix();
  // Eigen takes a NaN for positive.
  if (Eigen::LLT<InPlace>(factor).info() != Eigen::Success || factor.diagonal().hasNaN()) return false;
  work.write_back();
  return true;
}

}  // namespace modelrun::cpu
