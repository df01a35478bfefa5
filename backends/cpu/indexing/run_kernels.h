#pragma once

#include "backends/indexing.h"

/// The innermost loops of gathers and scatters.
namespace modelrun::cpu {

/// Pairs `count` elements of the indexed tensor, at `offsets`, with those of the plain one, `stride` apart.
/// Null offsets say that both runs are contiguous.
using RunKernel = void (*)(std::byte* indexed, const int64_t* offsets, std::byte* plain, int64_t stride, int64_t count);

RunKernel reader_for(int64_t element_bytes);
RunKernel writer_for(DType dtype, Combine combine);

/// Returns choose<Bytes>() for the size of an element.
template <class Choose>
auto by_size(int64_t element_bytes, const Choose& choose) {
  switch (element_bytes) {
    case 1:
      return choose.template operator()<1>();
    case 2:
      return choose.template operator()<2>();
    case 4:
      return choose.template operator()<4>();
    case 8:
      return choose.template operator()<8>();
    default:
      return choose.template operator()<16>();
  }
}

}  // namespace modelrun::cpu
