#pragma once

#include <modelrun/tensor.h>

#include <algorithm>

namespace modelrun::cli {

/// Calls `visit(index, x, y)` with the elements of two tensors of one shape, in logical order and converted to T.
/// They are converted a chunk at a time, so that a large array is not held again at a wider type.
template <class T, class Visit>
void for_each_pair(const Tensor& a, const Tensor& b, const Visit& visit) {
  constexpr int64_t kChunk = 1 << 16;
  const Tensor flat_a = a.reshape({a.numel()});
  const Tensor flat_b = b.reshape({b.numel()});
  for (int64_t start = 0; start < a.numel(); start += kChunk) {
    const int64_t length = std::min(kChunk, a.numel() - start);
    const std::vector<T> x = flat_a.narrow(0, start, length).template to_vector<T>();
    const std::vector<T> y = flat_b.narrow(0, start, length).template to_vector<T>();
    for (int64_t index = 0; index < length; ++index) visit(start + index, x[index], y[index]);
  }
}

/// The coordinates of the element that comes `index`th in logical order.
inline Shape coordinates_of(int64_t index, const Shape& sizes) {
  Shape coordinates = sizes;
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim]) coordinates[dim] = index % sizes[dim];
  return coordinates;
}

inline Scalar element_at(Tensor tensor, const Shape& coordinates) {
  for (const int64_t coordinate : coordinates) tensor = tensor.select(0, coordinate);
  return tensor.item();
}

}  // namespace modelrun::cli
