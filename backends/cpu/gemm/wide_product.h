#pragma once

#include <modelrun/tensor.h>

#include "backends/cpu/elementwise/tile.h"

/// Matrix products in 64-bit numbers. They run on the current call's threads.
namespace modelrun::cpu {

/// C = scale * A B, or C += scale * A B, for double or int64_t. The rows of A and of C are contiguous.
template <class T>
struct WideProduct {
  int64_t rows = 0;
  /// At least 1.
  int64_t depth = 0;
  int64_t columns = 0;
  const T* a = nullptr;
  int64_t a_stride = 0;
  const T* b = nullptr;
  BlockStrides b_strides{};
  T* c = nullptr;
  int64_t c_stride = 0;
  T scale = 1;
  bool accumulates = false;
};

void multiply_wide(const WideProduct<double>& product);
void multiply_wide(const WideProduct<int64_t>& product);

}  // namespace modelrun::cpu
