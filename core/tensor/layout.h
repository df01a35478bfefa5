#pragma once

#include <modelrun/tensor.h>

/// Arithmetic on sizes and strides.
namespace modelrun {

/// Resolves a negative dimension, or throws. A scalar counts as having one dimension, as in PyTorch.
int64_t wrap_dim(int64_t dim, int64_t rank);

Shape contiguous_strides(const Shape& sizes);
/// Dimension 1 innermost, for any rank from 2.
Shape channels_last_strides(const Shape& sizes);
/// Strides with no gaps, in the order of `strides`, as PyTorch's preserve_format gives.
Shape dense_strides_like(const Shape& sizes, const Shape& strides);
/// Whether the elements lie as channels_last_strides() would put them. A tensor can be both this and contiguous.
bool is_channels_last(const Tensor& tensor);
/// Whether the elements fill one range of memory, each place once, in any order of dimensions.
bool is_dense(const Tensor& tensor);
/// How many elements of storage lie from a tensor's first to its last, inclusive. Throws on overflow.
int64_t storage_extent(const Shape& sizes, const Shape& strides);

/// Throws PyTorch's message if the sizes do not broadcast.
Shape broadcast_sizes(const Shape& a, const Shape& b);
/// Replaces a -1 in `sizes`, and throws unless they then hold `numel` elements.
Shape infer_sizes(const Shape& sizes, int64_t numel);
/// The strides with which `tensor` can be viewed as `sizes`, if there are any. The element counts must be equal.
std::optional<Shape> view_strides(const Tensor& tensor, const Shape& sizes);

/// Gives `target` the storage, sizes and strides of `source`, for all its handles, as `unsqueeze_` and `set_` do.
void rebind(const Tensor& target, const Tensor& source);

}  // namespace modelrun
