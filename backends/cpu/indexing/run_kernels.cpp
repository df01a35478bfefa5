#include "backends/cpu/indexing/run_kernels.h"

#include <algorithm>
#include <cstring>

namespace modelrun::cpu {
namespace {

template <size_t Bytes, bool Reads>
void move_run(std::byte* indexed, const int64_t* offsets, std::byte* plain, int64_t stride, int64_t count) {
  const auto move = [](std::byte* chosen, std::byte* other, size_t bytes) {
    std::memcpy(Reads ? other : chosen, Reads ? chosen : other, bytes);
  };
  // A point's coordinates are moved sooner than a call of the library returns.
  if (offsets == nullptr && count == 3) return move(indexed, plain, 3 * Bytes);
  if (offsets == nullptr) return move(indexed, plain, count * Bytes);
  for (int64_t i = 0; i < count; ++i) move(indexed + offsets[i] * Bytes, plain + i * stride * Bytes, Bytes);
}

template <bool Reads>
RunKernel mover_for(int64_t element_bytes) {
  return by_size(element_bytes, []<size_t Bytes>() -> RunKernel { return move_run<Bytes, Reads>; });
}

template <Combine How, class T>
T combined(T old, T value) {
  if constexpr (How == Combine::Add) {
    return static_cast<T>(old + value);
  } else if constexpr (How == Combine::Multiply) {
    if constexpr (std::is_same_v<T, bool>)
      return old && value;
    else
      return static_cast<T>(old * value);
  } else {
    const bool is_nan = value != value;  // NOLINT(misc-redundant-expression)
    const T extreme = How == Combine::Minimum ? std::min(old, value) : std::max(old, value);
    return is_nan ? value : extreme;
  }
}

template <Combine How, class T>
void combine_run(std::byte* indexed, const int64_t* offsets, std::byte* plain, int64_t stride, int64_t count) {
  T* target = reinterpret_cast<T*>(indexed);
  const T* values = reinterpret_cast<const T*>(plain);
  if (offsets == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) target[i] = combined<How>(target[i], values[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) target[offsets[i]] = combined<How>(target[offsets[i]], values[i * stride]);
  }
}

}  // namespace

RunKernel reader_for(int64_t element_bytes) { return mover_for<true>(element_bytes); }

RunKernel writer_for(DType dtype, Combine combine) {
  switch (combine) {
    case Combine::Add:
      return dispatch_all(dtype, []<class T>() -> RunKernel { return combine_run<Combine::Add, T>; });
    case Combine::Multiply:
      return dispatch_all(dtype, []<class T>() -> RunKernel { return combine_run<Combine::Multiply, T>; });
    case Combine::Minimum:
      return dispatch_real(dtype, []<class T>() -> RunKernel { return combine_run<Combine::Minimum, T>; });
    case Combine::Maximum:
      return dispatch_real(dtype, []<class T>() -> RunKernel { return combine_run<Combine::Maximum, T>; });
    default:
      return mover_for<false>(element_size(dtype));
  }
}

}  // namespace modelrun::cpu
