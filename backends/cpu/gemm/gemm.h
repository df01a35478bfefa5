#pragma once

#include "backends/cpu/simd/register_tile.h"
#include "backends/cpu/threading/balanced_work.h"

/// The float32 matrix product that the CPU's heavy kernels share: C[rows, columns] = A[rows, depth] B[depth, columns].
/// Nothing is prepared for a shape. Each element is summed in an order that depends on the depth alone, so a result
/// does not change with the number of rows or threads, or with whether B was packed.
namespace modelrun::cpu {

/// A product's B, which any number of threads may read.
struct GemmWeight {
  GemmWeight() = default;
  /// Floats where they lie, which a product packs a block at a time. That costs it about a tenth more.
  explicit GemmWeight(const MatrixView& floats) : matrix(floats), kernels(&tile_kernels().of({floats.dtype})) {}
  /// Packs on the current call's threads, if it `packs`.
  GemmWeight(const WeightMatrix& weight, bool packs);

  int64_t panel_count() const { return divide_up(matrix.columns, tile_kernels().panel_width); }

  /// When packed, it is [panel][depth][panel width] with zeros after the last column, and has the strides of a panel.
  MatrixView matrix;
  const FormatKernels* kernels = nullptr;
  bool is_packed = false;
  Tensor owner;
  /// For a quantized format: float32 [panel][group][panel width].
  Tensor scales;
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
void gemm_panels(const Gemm& product, Range panels);

}  // namespace modelrun::cpu
