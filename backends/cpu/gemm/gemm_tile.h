#pragma once

#include "backends/cpu/gemm/gemm.h"
#include "core/base/rounding.h"

/// The innermost pieces of a matrix product, built for each instruction set. gemm.cpp and attention drive them.
namespace modelrun::cpu {

/// Six rows by one panel fills the registers: 24 of 32 with AVX-512 or NEON, and 12 of 16 otherwise.
inline constexpr int kTileRows = 6;
inline constexpr int kMostPanelVectors = 4;

/// C = clamp(A B + bias + addend), summed in registers. The pointers from `bias` on may be null.
struct Tile {
  const float* a = nullptr;
  int64_t a_stride = 0;
  /// Rows of B are read in whole vectors, so they must be padded to one.
  const void* b = nullptr;
  int64_t b_stride = 0;
  /// Elements from one panel of B to the next, for a kernel that spans several.
  int64_t panel_stride = 0;
  /// For int8: [depth / kInt8Group][panel width], in panels that lie panel_stride / kInt8Group apart.
  const float* scales = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;
  int64_t depth = 0;
  int64_t columns = 0;

  const float* bias = nullptr;
  /// May be C.
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  /// The lower bound and the upper.
  const float* bounds = nullptr;

  /// Memory that a later tile will need. Each step along the depth fetches one line and advances this many bytes.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
};

using TileFunction = void (*)(const Tile&);

/// The kernels for one dtype of B.
struct WeightKernels {
  /// By rows - 1 and vectors - 1. Those for dtypes other than float32 always read a whole panel.
  TileFunction tiles[kTileRows][kMostPanelVectors];
  /// One row by GemmKernels::row_panels panels, as one panel has too few sums to hide the latency of each.
  TileFunction row;
  /// Write a block of at most one panel's columns as [depth][panel width], with zeros up to a whole vector.
  void (*pack_as_float)(const MatrixView& block, float* panel);
  void (*pack)(const MatrixView& block, void* panel);
};

struct GemmKernels {
  int64_t lanes;
  int64_t panel_width;
  int64_t row_panels;
  WeightKernels float32, float16, bfloat16, int8;
  /// Multiplies a panel that was widened from int8 by its scales.
  void (*apply_scales)(float* panel, const float* scales, int64_t depth, int64_t columns);
  float (*dot)(const float* a, const float* b, int64_t count);
  /// target += source, over `count` floats.
  void (*accumulate)(float* target, const float* source, int64_t count);

  const WeightKernels& of(DType dtype) const {
    if (dtype == DType::Float32) return float32;
    if (dtype == DType::Float16) return float16;
    return dtype == DType::BFloat16 ? bfloat16 : int8;
  }
  /// How many vectors hold `columns` floats.
  int64_t vectors(int64_t columns) const { return (columns + lanes - 1) >> std::countr_zero(uint64_t(lanes)); }
};

/// For the best instruction set that this CPU has.
const GemmKernels& gemm_kernels();

/// This thread's own buffer for packed blocks, so that it stays in this core's cache. The next call reuses it.
float* thread_scratch(int64_t floats);

}  // namespace modelrun::cpu
