#include "core/tensor/layout.h"

#include <algorithm>
#include <numeric>

#include "core/base/check.h"

namespace modelrun {
namespace {

/// Strides with no gaps for dimensions listed from the innermost.
Shape strides_in_order(const Shape& sizes, const Shape& order) {
  Shape strides = Shape::filled(sizes.size(), 1);
  int64_t step = 1;
  for (const int64_t dim : order) {
    strides[dim] = step;
    step = checked_mul(step, std::max<int64_t>(sizes[dim], 1));
  }
  return strides;
}

Shape innermost_first(size_t rank) {
  Shape order = Shape::filled(rank, 0);
  std::iota(std::make_reverse_iterator(order.end()), std::make_reverse_iterator(order.begin()), 0);
  return order;
}

/// Dimensions by increasing stride. A broadcast one says nothing about the order, and keeps its place.
Shape order_by_stride(const Shape& sizes, const Shape& strides) {
  Shape order = innermost_first(sizes.size());
  for (size_t next = 1; next < order.size(); ++next) {
    size_t moving = next;
    for (size_t earlier = next; earlier-- > 0;) {
      const int64_t a = order[earlier];
      const int64_t b = order[moving];
      if (strides[a] == 0 || strides[b] == 0) continue;
      if (strides[a] < strides[b]) break;
      if (strides[a] == strides[b] && sizes[a] <= sizes[b]) continue;
      std::swap(order[earlier], order[moving]);
      moving = earlier;
    }
  }
  return order;
}

bool has_dense_strides(const Shape& sizes, const Shape& strides, const Shape& order) {
  int64_t step = 1;
  for (const int64_t dim : order) {
    if (sizes[dim] != 1 && strides[dim] != step) return false;
    step *= sizes[dim];
  }
  return true;
}

Shape channels_last_order(size_t rank) {
  Shape order = innermost_first(rank);
  if (rank > 2) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

}  // namespace

int64_t wrap_dim(int64_t dim, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  MODELRUN_CHECK(dim >= -rank && dim < rank, "Dimension out of range (expected to be in range of [{}, {}], but got {})",
                 -rank, rank - 1, dim);
  return dim < 0 ? dim + rank : dim;
}

Shape contiguous_strides(const Shape& sizes) {
  Shape strides = sizes;
  int64_t step = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = step;
    step = checked_mul(step, std::max<int64_t>(sizes[dim], 1));
  }
  return strides;
}

Shape channels_last_strides(const Shape& sizes) { return strides_in_order(sizes, channels_last_order(sizes.size())); }

Shape dense_strides_like(const Shape& sizes, const Shape& strides) {
  const Shape order = order_by_stride(sizes, strides);
  return has_dense_strides(sizes, strides, order) ? strides : strides_in_order(sizes, order);
}

bool is_channels_last(const Tensor& tensor) {
  return tensor.dim() >= 2 &&
         has_dense_strides(tensor.sizes(), tensor.strides(), channels_last_order(tensor.sizes().size()));
}

bool is_dense(const Tensor& tensor) {
  return tensor.is_contiguous() ||
         has_dense_strides(tensor.sizes(), tensor.strides(), order_by_stride(tensor.sizes(), tensor.strides()));
}

int64_t storage_extent(const Shape& sizes, const Shape& strides) {
  int64_t extent = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0) return 0;
    extent = checked_add(extent, checked_mul(sizes[dim] - 1, strides[dim]));
  }
  return extent;
}

Shape broadcast_sizes(const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  Shape result = Shape::filled(rank, 1);
  for (size_t back = 1; back <= rank; ++back) {
    const int64_t from_a = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t from_b = back <= b.size() ? b[b.size() - back] : 1;
    MODELRUN_CHECK(from_a == from_b || from_a == 1 || from_b == 1,
                   "The size of tensor a ({}) must match the size of tensor b ({}) at non-singleton dimension {}",
                   from_a, from_b, rank - back);
    result[rank - back] = from_a == 1 ? from_b : from_a;
  }
  return result;
}

Shape infer_sizes(const Shape& sizes, int64_t numel) {
  Shape result = sizes;
  int64_t* unknown = nullptr;
  int64_t known = 1;
  for (int64_t& size : result) {
    if (size == -1) {
      MODELRUN_CHECK(unknown == nullptr, "only one dimension can be inferred");
      unknown = &size;
    } else {
      MODELRUN_CHECK(size >= 0, "invalid shape dimension {}", size);
      known = checked_mul(known, size);
    }
  }
  MODELRUN_CHECK(
      unknown == nullptr || known != 0 || numel != 0,
      "cannot reshape tensor of 0 elements into shape {} because the unspecified dimension size -1 can be any "
      "value and is ambiguous",
      sizes);
  const bool valid = unknown == nullptr ? known == numel : known > 0 && numel % known == 0;
  MODELRUN_CHECK(valid, "shape '{}' is invalid for input of size {}", sizes, numel);
  if (unknown != nullptr) *unknown = numel / known;
  return result;
}

std::optional<Shape> view_strides(const Tensor& tensor, const Shape& sizes) {
  if (tensor.sizes() == sizes) return tensor.strides();
  if (tensor.is_contiguous()) return contiguous_strides(sizes);
  // From the innermost, each new dimension takes its elements out of a run of old ones that is evenly spaced.
  const Shape& old_sizes = tensor.sizes();
  const Shape& old_strides = tensor.strides();
  Shape strides = sizes;
  size_t unread = old_sizes.size();
  int64_t run_length = 1;
  int64_t step = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    while (run_length % sizes[dim] != 0) {
      if (unread == 0) return std::nullopt;
      if (old_sizes[--unread] == 1) continue;
      if (run_length == 1) step = old_strides[unread];
      if (old_strides[unread] != step * run_length) return std::nullopt;
      run_length *= old_sizes[unread];
    }
    strides[dim] = step;
    step *= sizes[dim];
    run_length /= sizes[dim];
  }
  return strides;
}

void rebind(const Tensor& target, const Tensor& source) {
  detail::TensorState& state = target.state();
  const detail::TensorState& wanted = source.state();
  state.sizes = wanted.sizes;
  state.strides = wanted.strides;
  state.storage = wanted.storage;
  state.offset = wanted.offset;
  state.numel = wanted.numel;
  state.dtype = wanted.dtype;
  state.contiguous = wanted.contiguous;
}

}  // namespace modelrun
