#pragma once

#include <modelrun/tensor.h>

#include <bitset>

/// Views that other operators build on, beyond Tensor's own. Each checks its arguments as its ATen namesake does.
namespace modelrun {

/// Resolves negative dimensions, and throws if one is out of range or repeated.
std::bitset<kMaxRank> distinct_dims(const Shape& dims, int64_t rank);

Tensor slice_view(const Tensor& self, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
                  int64_t step = 1);
Tensor diagonal_view(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2);
Tensor move_dim(const Tensor& self, int64_t source, int64_t destination);
/// Adds dimensions of size 1 where torch.atleast_1d, _2d and _3d do.
Tensor at_least(const Tensor& self, int64_t rank);
/// A vector laid along dimension `dim` of a tensor of `sizes`, and repeated along the others.
Tensor spread_along(const Tensor& vector, int64_t dim, const Shape& sizes);

}  // namespace modelrun
