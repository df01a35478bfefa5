#pragma once

#include "backends/gpu/kernels/elements.h"

namespace modelrun::gpu {

inline constexpr int kWalkRank = 5;

/// Innermost first.
struct Position {
  uint32_t along[kWalkRank];
};

/// Numbers the places of a box, of which there are fewer than 2^31.
struct Walk {
  int rank = 1;
  uint32_t sizes[kWalkRank] = {1, 1, 1, 1, 1};

  MODELRUN_DEVICE Position position(int64_t index) const {
    Position at{};
    auto rest = static_cast<uint32_t>(index);
    MODELRUN_UNROLL
    for (int dim = 0; dim < kWalkRank; ++dim) {
      const uint32_t outer = dim + 1 < rank ? rest / sizes[dim] : 0;
      at.along[dim] = rest - outer * sizes[dim];
      rest = outer;
    }
    return at;
  }
};

/// One tensor on a Walk.
struct Strided {
  Array array;
  int64_t strides[kWalkRank] = {};

  MODELRUN_DEVICE int64_t offset(const Position& at) const {
    int64_t sum = 0;
    MODELRUN_UNROLL
    for (int dim = 0; dim < kWalkRank; ++dim) sum += at.along[dim] * strides[dim];
    return sum;
  }
};

}  // namespace modelrun::gpu
