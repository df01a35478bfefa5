#pragma once

#include "backends/cpu/integer/integer_weight.h"

/// The float32 matrix product that the CPU's heavy kernels share: C[rows, columns] = A[rows, depth] B[depth, columns].
/// Nothing is prepared for a shape. Each element is summed in an order that depends on the depth alone, so a result
/// does not change with the number of rows or threads, or with whether B was packed.
namespace modelrun::cpu {

/// A product's B, which any number of threads may read.
struct GemmWeight {
  GemmWeight() = default;
  /// Floats where they lie, which a product packs a block at a time. That costs it about a tenth more.
  explicit GemmWeight(const MatrixView& floats) : matrix(floats), kernels(&tile_kernels().of({floats.dtype})) {}
  /// Packs on the current call's threads, if it `packs`, or if it is multiplied as integers or has 4 bits.
  GemmWeight(const WeightMatrix& weight, bool packs);

  int64_t panel_count() const { return divide_up(matrix.columns, tile_kernels().panel_width); }
  /// The room that a product needs for each row of A, once it is rounded.
  int64_t rounded_words() const { return integers ? integers->segment_count() * integers->row_words() : 0; }

  /// When packed, it is [panel][depth][panel width] with zeros after the last column, and has the strides of a panel.
  MatrixView matrix;
  const FormatKernels* kernels = nullptr;
  bool is_packed = false;
  Tensor owner;
  /// For a quantized format: float32 [panel][group][panel width].
  Tensor scales;
  /// If present, this is what products read, and `matrix` has only the sizes.
  std::optional<IntegerWeight> integers;
};

/// C = epilogue(A B). A, C and the residual are row-major, and the last two have the same stride between rows.
struct Gemm {
  int64_t rows = 0;
  const float* a = nullptr;
  int64_t a_stride = 0;
  const GemmWeight* b = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;
  FloatEpilogue epilogue;
};

/// Shares out products with the same number of rows as if they were one, so that the threads meet only once.
/// Runs on the current call's threads, or on this thread alone inside a parallel region.
void gemm(std::span<const Gemm> products);
inline void gemm(const Gemm& product) { gemm({&product, 1}); }

/// Computes only the columns of these panels, on this thread. The pointers in `product` still address column 0.
/// `rounded` has room for its rows. It allocates nothing for a B of packed float32 or of integers.
void gemm_panels(const Gemm& product, Range panels, int32_t* rounded);

}  // namespace modelrun::cpu
