#include "backends/cpu/gemm/special_products.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/matmul.h"
#include "backends/parallel_for.h"

namespace modelrun::cpu {
namespace {

constexpr int64_t kMaxTinyColumns = 4;
constexpr int64_t kMaxTinySide = 16;

/// The strides of a batch whose matrices are evenly spaced.
struct TinyStrides {
  explicit TinyStrides(const Tensor& batch) : matrix(batch.stride(0)), row(batch.stride(1)), column(batch.stride(2)) {}

  int64_t matrix;
  int64_t row;
  int64_t column;
};

template <class T, int Columns>
void multiply_tiny(const Tensor& a, const Tensor& b, T* out, int64_t begin, int64_t end) {
  const int64_t rows = a.size(1), depth = a.size(2);
  const TinyStrides left(a), right(b);
  const T* const first_a = a.data<const T>();
  const T* const first_b = b.data<const T>();
  out += begin * rows * Columns;
  for (int64_t index = begin; index < end; ++index) {
    for (int64_t row = 0; row < rows; ++row, out += Columns) {
      const T* x = first_a + index * left.matrix + row * left.row;
      const T* y = first_b + index * right.matrix;
      T sums[Columns] = {};
      for (int64_t k = 0; k < depth; ++k, x += left.column, y += right.row) {
#pragma GCC unroll 4
        for (int column = 0; column < Columns; ++column) sums[column] += *x * y[column * right.column];
      }
#pragma GCC unroll 4
      for (int column = 0; column < Columns; ++column) out[column] = sums[column];
    }
  }
}

/// The real and imaginary parts of a tensor whose last stride is 1, side by side.
Tensor as_pairs(const Tensor& complex) {
  Shape sizes = complex.sizes();
  Shape strides = complex.strides();
  for (int64_t& stride : strides) stride *= 2;
  sizes.back() *= 2;
  strides.back() = 1;
  const DType real = complex.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64;
  return {complex.storage(), real, sizes, strides, 2 * complex.storage_offset()};
}

/// With each matrix that the batch only repeats taken once.
Tensor distinct_matrices(Tensor batch) {
  for (int64_t dim = 0; dim + 2 < batch.dim(); ++dim) {
    if (batch.stride(dim) == 0) batch = batch.narrow(dim, 0, 1);
  }
  return batch;
}

Tensor with_batch_of(const Tensor& out, const Tensor& matrices) {
  Shape sizes = out.sizes().slice(0, out.dim() - 2);
  sizes.append({matrices.size(-2), matrices.size(-1)});
  return matrices.expand(sizes);
}

}  // namespace

bool multiply_if_tiny(const Tensor& a, const Tensor& b, const Tensor& out) {
  const int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  if (out.dim() == 2 || columns > kMaxTinyColumns || std::max(rows, depth) > kMaxTinySide ||
      (out.dtype() != DType::Float32 && out.dtype() != DType::Float64))
    return false;
  const Tensor left = a.reshape({-1, rows, depth});
  const Tensor right = b.reshape({-1, depth, columns});
  dispatch<float, double>(out.dtype(), [&]<class T>() {
    constexpr std::array kKernels{multiply_tiny<T, 1>, multiply_tiny<T, 2>, multiply_tiny<T, 3>, multiply_tiny<T, 4>};
    T* const products = out.data<T>();
    parallel_for(left.size(0), grain_for(rows * depth * columns),
                 [&](int64_t begin, int64_t end) { kKernels[columns - 1](left, right, products, begin, end); });
  });
  return true;
}

void multiply_complex(const Tensor& a, const Tensor& b, const Tensor& out) {
  // Below each row of B goes i times it, which the imaginary parts of A then multiply.
  const Tensor source = distinct_matrices(b).contiguous();
  Shape sizes = source.sizes();
  sizes[source.dim() - 2] *= 2;
  const Tensor doubled = empty(sizes, b.dtype());
  const int64_t columns = b.size(-1);
  dispatch<std::complex<float>, std::complex<double>>(b.dtype(), [&]<class T>() {
    const T* const from = source.data<const T>();
    T* const to = doubled.data<T>();
    parallel_for(source.numel() / columns, grain_for(4 * columns), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        std::copy_n(from + row * columns, columns, to + 2 * row * columns);
        std::transform(from + row * columns, from + (row + 1) * columns, to + (2 * row + 1) * columns,
                       [](T z) { return T(-z.imag(), z.real()); });
      }
    });
  });
  const Tensor left = a.stride(-1) == 1 ? a : with_batch_of(out, distinct_matrices(a).contiguous());
  matmul_kernels().multiply(as_pairs(left), as_pairs(with_batch_of(out, doubled)), {}, as_pairs(out));
}

}  // namespace modelrun::cpu
