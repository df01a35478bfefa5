#include "core/autograd/placement.h"

#include <algorithm>

#include "core/tensor/layout.h"

namespace modelrun::autograd {
namespace {

/// The dimensions that have more than one element, from the shortest stride to the longest.
Shape innermost_first(const Shape& sizes, const Shape& strides) {
  Shape dims;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1) dims.push_back(static_cast<int64_t>(dim));
  }
  std::ranges::sort(dims, {}, [&](int64_t dim) { return strides[dim]; });
  return dims;
}

bool may_collide(const Shape& sizes, const Shape& strides) {
  if (std::ranges::find(sizes, 0) != sizes.end()) return false;
  int64_t extent = 1;
  for (const int64_t dim : innermost_first(sizes, strides)) {
    if (strides[dim] < extent) return true;
    extent += strides[dim] * (sizes[dim] - 1);
  }
  return false;
}

/// Whether both visit the same places in the same order: then they are the same runs of evenly spaced elements.
bool is_reshape(const Placement& view, const Placement& whole) {
  size_t own = view.sizes.size();
  size_t other = whole.sizes.size();
  // A run's length and stride.
  std::pair<int64_t, int64_t> a{1, 0};
  std::pair<int64_t, int64_t> b{1, 0};
  const auto next_run = [](const Placement& from, size_t& dim) {
    std::pair<int64_t, int64_t> run{1, 0};
    for (; dim > 0; --dim) {
      if (from.sizes[dim - 1] == 1) continue;
      if (run.first > 1 && from.strides[dim - 1] != run.first * run.second) break;
      run = {run.first * from.sizes[dim - 1], run.first > 1 ? run.second : from.strides[dim - 1]};
    }
    return run;
  };
  while (a == b && (own > 0 || other > 0)) {
    a = next_run(view, own);
    b = next_run(whole, other);
  }
  return a == b;
}

}  // namespace

Placement::Placement(const Tensor& tensor, const Tensor& parent, bool in_reals)
    : sizes(tensor.sizes()), strides(tensor.strides()) {
  const auto scale = [&](const Tensor& each) { return in_reals && is_complex(each.dtype()) ? 2 : 1; };
  offset = tensor.numel() == 0 ? 0 : tensor.storage_offset() * scale(tensor) - parent.storage_offset() * scale(parent);
  if (scale(tensor) == 1) return;
  for (int64_t& stride : strides) stride *= 2;
  sizes.push_back(2);
  strides.push_back(1);
}

bool Placement::may_overlap() const { return may_collide(sizes, strides); }

bool may_overlap(const Tensor& tensor) {
  return !tensor.is_contiguous() && may_collide(tensor.sizes(), tensor.strides());
}

Tensor Placement::zeroed_memory(const Tensor& like) const {
  return zeros({storage_extent(sizes, strides)}, like.dtype(), like.device());
}

Tensor Placement::dense_like(const Tensor& like) const {
  return empty_strided(sizes, dense_strides_like(sizes, strides), like.dtype(), like.device());
}

std::optional<Tensor> Placement::part_of(const Tensor& whole, const Placement& parent) const {
  if (offset < 0 || whole.numel() == 0 || sizes.product() == 0) return std::nullopt;
  const Shape dims = innermost_first(parent.sizes, parent.strides);
  Shape furthest = Shape::filled(parent.sizes.size(), 0);
  bool is_exact = true;
  // Turns a distance in the parent's memory into steps along its dimensions, and those into a distance in `whole`.
  const auto translate = [&](int64_t distance, int64_t times) {
    int64_t translated = 0;
    for (size_t place = dims.size(); place-- > 0 && times > 0;) {
      const int64_t dim = dims[place];
      const int64_t steps = distance / parent.strides[dim];
      distance -= steps * parent.strides[dim];
      furthest[dim] += steps * times;
      translated += steps * whole.strides()[dim];
    }
    is_exact = is_exact && (distance == 0 || times == 0);
    return translated;
  };
  const int64_t start = translate(offset, 1);
  Shape translated = strides;
  for (size_t dim = 0; dim < sizes.size(); ++dim) translated[dim] = translate(strides[dim], sizes[dim] - 1);
  if (!is_exact || !std::ranges::equal(furthest, parent.sizes, std::less())) return std::nullopt;
  return whole.as_strided(sizes, std::move(translated), whole.storage_offset() + start);
}

std::optional<Tensor> Placement::as_whole(const Tensor& values, const Placement& parent) const {
  if (offset != 0 || values.numel() == 0 || values.numel() != parent.sizes.product()) return std::nullopt;
  const Shape own = innermost_first(sizes, strides);
  const Shape theirs = innermost_first(parent.sizes, parent.strides);
  const auto is_same_dimension = [&](int64_t a, int64_t b) {
    return sizes[a] == parent.sizes[b] && strides[a] == parent.strides[b];
  };
  if (std::ranges::equal(own, theirs, is_same_dimension)) {
    Shape permuted = contiguous_strides(parent.sizes);
    for (size_t place = 0; place < own.size(); ++place) permuted[theirs[place]] = values.strides()[own[place]];
    return values.as_strided(parent.sizes, std::move(permuted));
  }
  if (is_reshape(*this, parent)) return values.reshape(parent.sizes);
  return std::nullopt;
}

}  // namespace modelrun::autograd
