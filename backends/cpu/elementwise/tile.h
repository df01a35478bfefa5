#pragma once

#include <modelrun/dtype.h>

#include <initializer_list>

#include "backends/functions.h"

/// The innermost loops of elementwise work. Each runs on the calling thread, with the widest SIMD that the CPU has.
namespace modelrun::cpu {

/// The size of the widest vector.
inline constexpr size_t kVectorBytes = 64;

/// Element i of an operand is at `data[i & index_mask]`. With a mask of 0, `data` is kVectorBytes of one number.
struct TileOperand {
  const void* data;
  int64_t index_mask;
};

/// Applies one function to `count` elements of one type. `out` may be one of the operands.
using TileKernel = void (*)(const TileOperand* operands, void* out, int64_t count);

/// Throws unless the function is defined for `compute`, which is Float32, Float64, Int64 or Complex128, or a
/// narrower type in whose lanes the function is computed.
TileKernel tile_kernel(Math function, DType compute);
/// The float32 kernel of a function whose domain includes kLanes.
TileKernel lane_kernel(Math function);

/// Converts contiguous elements between any two dtypes, as ElementwiseKernels::copy does.
void convert_row(const void* source, DType from, void* target, DType to, int64_t count);

/// In elements.
struct BlockStrides {
  int64_t row;
  int64_t column;
};

/// Several matrices, which lie so many elements apart in the source and in the target.
struct Layers {
  int64_t count = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// Copies a matrix whose elements have `element_bytes` bytes, with any strides. Transposes in registers.
void move_block(const void* source, BlockStrides from, void* target, BlockStrides to, int64_t rows, int64_t columns,
                int64_t element_bytes, const Layers& layers = {});

}  // namespace modelrun::cpu
