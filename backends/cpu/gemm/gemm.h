#pragma once

#include "backends/epilogue.h"

/// The float32 matrix product that the CPU's heavy kernels share: C[rows, columns] = A[rows, depth] B[depth, columns].
/// Nothing is prepared for a shape. Each element is summed in an order that depends on the depth alone, so a result
/// does not change with the number of rows or threads, or with whether B was packed.
namespace modelrun::cpu {

/// How many columns one panel holds: 64 with AVX-512, and 16 with AVX2.
int64_t panel_width();

/// A right operand where it lies: float32, float16, bfloat16 or int8, with any strides.
struct MatrixView {
  const void* data = nullptr;
  DType dtype = DType::Float32;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;

  /// The last two dimensions of `tensor`.
  static MatrixView of(const Tensor& tensor);
  MatrixView block(int64_t first_row, int64_t rows, int64_t first_column, int64_t column_count) const {
    const int64_t offset = (first_row * depth_stride + first_column * column_stride) * element_size(dtype);
    return {static_cast<const std::byte*>(data) + offset, dtype, rows, column_count, depth_stride, column_stride};
  }
};

/// A right operand in its own dtype, laid out as [panel][depth][panel_width()] with zeros after the last column.
/// Immutable, and cheap to copy.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  /// Copies `source`, on the current call's threads.
  explicit PackedMatrix(const MatrixView& source);

  int64_t depth() const { return panels_.sizes()[1]; }
  int64_t columns() const { return columns_; }
  int64_t panel_count() const { return panels_.sizes()[0]; }
  const Tensor& panels() const { return panels_; }

 private:
  Tensor panels_;
  int64_t columns_ = 0;
};

/// The rest of a product. A, C and the residual are row-major, with these strides between rows.
struct Gemm {
  int64_t rows = 0;
  const float* a = nullptr;
  int64_t a_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;

  // C = activation(A B + bias + residual), as in Epilogue. Any of the pointers may be null.

  /// One for each column.
  const float* bias = nullptr;
  /// May be C itself, which accumulates.
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  Activation activation;
  bool residual_last = false;
};

/// Runs on the current call's threads, or on this thread alone inside a parallel region.
void gemm(const Gemm& product, const PackedMatrix& b);
/// The same, packing a block of B at a time as it goes.
void gemm(const Gemm& product, const MatrixView& b);

/// A product with its B, which may or may not be packed.
struct GemmJob {
  GemmJob() = default;
  GemmJob(const Gemm& rest, const MatrixView& matrix) : product(rest), b(matrix) {}
  GemmJob(const Gemm& rest, const PackedMatrix& matrix);

  Gemm product;
  /// When packed, this has the strides of a panel.
  MatrixView b;
  bool packed = false;
  /// Int8 needs them: float32 [depth / kInt8Group, columns].
  const PackedMatrix* scales = nullptr;
};

/// Shares out products with the same number of rows as if they were one, so that the threads meet only once.
void gemm(std::span<const GemmJob> jobs);

/// Computes only the columns of the panels from `first_panel` up to `last_panel`, on this thread.
/// The pointers in `product` still address column 0.
void gemm_panels(const Gemm& product, const PackedMatrix& b, int64_t first_panel, int64_t last_panel);

/// Applies `activation` in place to `rows` runs of `columns` floats that lie `stride` apart, on this thread.
void activate(const Activation& activation, float* values, int64_t rows, int64_t columns, int64_t stride);

}  // namespace modelrun::cpu
