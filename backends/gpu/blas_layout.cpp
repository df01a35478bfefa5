#include "backends/gpu/blas_layout.h"

#include <numeric>

namespace modelrun::gpu {

std::optional<BlasOperand> read_transposed(const Matrices& matrices, DType dtype) {
  const auto [batch, rows, columns] = matrices.sizes;
  const int64_t batch_stride = batch == 1 ? 0 : matrices.strides[0];
  const auto alignment = static_cast<uint32_t>(
      std::gcd(kLibraryAlignment, matrices.address | static_cast<uintptr_t>(batch_stride * element_size(dtype))));
  // The stride of a dimension of size 1 means nothing, and BLAS would still check it.
  const auto stored_as = [&](bool transposed, int64_t length, int64_t step, int64_t count,
                             int64_t leading) -> std::optional<BlasOperand> {
    if ((length > 1 && step != 1) || (count > 1 && leading < length)) return std::nullopt;
    return BlasOperand{transposed, count > 1 ? leading : length, batch_stride, alignment};
  };
  const std::optional<BlasOperand> by_rows = stored_as(false, columns, matrices.strides[2], rows, matrices.strides[1]);
  return by_rows ? by_rows : stored_as(true, rows, matrices.strides[1], columns, matrices.strides[2]);
}

MatmulProblem describe_product(const Matrices& a, const Matrices& b, DType dtype) {
  const auto [batch, m, k] = a.sizes;
  const int64_t n = b.sizes[2];
  return {.dtype = dtype,
          .rows = n,
          .columns = m,
          .depth = k,
          .batch = batch,
          .left = read_transposed(b, dtype).value(),
          .right = read_transposed(a, dtype).value(),
          .out = read_transposed({{batch, m, n}, {m * n, n, 1}}, dtype).value()};
}

}  // namespace modelrun::gpu
