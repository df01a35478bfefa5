#include "backends/cpu/linalg/batches.h"
#include "backends/cpu/linalg/householder.h"
#include "core/tensor/allocator.h"

namespace modelrun {
namespace {

using cpu::Matrix;
using cpu::StridedMatrix;

/// Room for the columns of one matrix of a batch at a time, each in a contiguous row.
template <class T>
class Columns {
 public:
  explicit Columns(const Matrix<T>& first) : first_(first), elements_(first.rows * first.columns) {}

  StridedMatrix<T> read(int64_t index) {
    cpu::copy_matrix(first_.at(index).strided().transposed(), columns());
    return columns();
  }
  void write(int64_t index) { cpu::copy_matrix(columns().transposed(), first_.at(index).strided()); }

 private:
  StridedMatrix<T> columns() { return {elements_.data(), first_.columns, first_.rows, first_.rows, 1}; }

  Matrix<T> first_;
  CachedVector<T> elements_;
};

}  // namespace

Tensor factor_qr(const Tensor& matrices) {
  Tensor scales = cpu::along_diagonals(matrices, matrices.dtype());
  const int64_t steps = scales.size(-1);
  cpu::for_matrix_ranges(matrices, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    Columns<T> columns(first);
    for (int64_t index = begin; index < end; ++index) {
      cpu::reduce_to_triangle(columns.read(index), scales.data<T>() + index * steps);
      columns.write(index);
    }
  });
  return scales;
}

void apply_reflectors(const Tensor& vectors, const Tensor& scales, const Tensor& c, Reflected how) {
  const int64_t steps = scales.size(-1);
  if (steps == 0) return;
  cpu::for_matrix_ranges(c, [&]<class T>(const Matrix<T>& first, int64_t begin, int64_t end) {
    Columns<T> reflectors{Matrix<T>(vectors)};
    Columns<T> columns(first);
    for (int64_t index = begin; index < end; ++index) {
      const cpu::Reflectors<T> q{reflectors.read(index), scales.data<const T>() + index * steps};
      if (how == Reflected::Identity) {
        cpu::expand_reflectors(q, steps, columns.read(index));
      } else {
        cpu::multiply_by_reflectors(q, steps, how == Reflected::ByAdjoint, columns.read(index));
      }
      columns.write(index);
    }
  });
}

}  // namespace modelrun
