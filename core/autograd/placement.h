#pragma once

#include <modelrun/tensor.h>

namespace modelrun::autograd {

/// Where a tensor's elements lie, counted from the first element of the tensor that it views, its parent.
struct Placement {
  /// With `in_reals`, a complex number counts as a further dimension of two.
  Placement(const Tensor& tensor, const Tensor& parent, bool in_reals = false);

  /// False only if no two elements can lie in one place.
  bool may_overlap() const;

  /// One dimension of zeros, as long as the memory that the elements span, with the dtype and device of `like`.
  Tensor zeroed_memory(const Tensor& like) const;
  Tensor in(const Tensor& memory) const { return memory.as_strided(sizes, strides, offset); }
  /// Uninitialised, with these sizes and this order of strides, and the dtype and device of `like`.
  Tensor dense_like(const Tensor& like) const;

  /// The same view of `whole`, which has the parent's sizes and any strides. Empty if strides cannot express it.
  std::optional<Tensor> part_of(const Tensor& whole, const Placement& parent) const;
  /// Undoes a permutation or a reshape: `values`, which has this view's sizes, with the parent's. Empty for other
  /// views.
  std::optional<Tensor> as_whole(const Tensor& values, const Placement& parent) const;

  Shape sizes;
  Shape strides;
  int64_t offset;
};

bool may_overlap(const Tensor& tensor);

}  // namespace modelrun::autograd
