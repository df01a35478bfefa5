#include <modelrun/tensor.h>

#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/tensor/layout.h"

namespace modelrun {

Tensor Tensor::as_strided(Shape sizes, Shape strides, std::optional<int64_t> offset) const {
  Tensor view(storage(), dtype(), std::move(sizes), std::move(strides), offset.value_or(storage_offset()));
  if (state_->autograd || autograd::CompositeScope::is_open()) autograd::record_view(view, *this);
  return view;
}

Tensor Tensor::permute(const Shape& dims) const {
  MODELRUN_CHECK(dims.size() == sizes().size(), "permute(): the tensor has {} dimensions, but the ordering {} has {}",
                 dim(), dims, dims.size());
  Shape new_sizes;
  Shape new_strides;
  uint64_t seen = 0;
  for (const int64_t given : dims) {
    const int64_t source = wrap_dim(given, dim());
    MODELRUN_CHECK(((seen >> source) & 1U) == 0, "permute(): duplicate dims are not allowed: {}", dims);
    seen |= uint64_t{1} << source;
    new_sizes.push_back(sizes()[source]);
    new_strides.push_back(strides()[source]);
  }
  return as_strided(std::move(new_sizes), std::move(new_strides));
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  dim0 = wrap_dim(dim0, dim());
  dim1 = wrap_dim(dim1, dim());
  Shape new_sizes = sizes();
  Shape new_strides = strides();
  if (dim0 != dim1) {
    std::swap(new_sizes[dim0], new_sizes[dim1]);
    std::swap(new_strides[dim0], new_strides[dim1]);
  }
  return as_strided(std::move(new_sizes), std::move(new_strides));
}

Tensor Tensor::select(int64_t dim, int64_t index) const {
  MODELRUN_CHECK(this->dim() > 0, "select() cannot be applied to a 0-dim tensor");
  dim = wrap_dim(dim, this->dim());
  const int64_t size = sizes()[dim];
  MODELRUN_CHECK(index >= -size && index < size,
                 "select(): index {} out of range for tensor of size {} at dimension {}", index, sizes(), dim);
  Shape new_sizes = sizes();
  Shape new_strides = strides();
  new_sizes.erase_at(dim);
  new_strides.erase_at(dim);
  const int64_t skipped = checked_mul(index < 0 ? index + size : index, strides()[dim]);
  return as_strided(std::move(new_sizes), std::move(new_strides), checked_add(storage_offset(), skipped));
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  MODELRUN_CHECK(this->dim() > 0, "narrow() cannot be applied to a 0-dim tensor");
  MODELRUN_CHECK(length >= 0, "narrow(): length must be non-negative");
  dim = wrap_dim(dim, this->dim());
  const int64_t size = sizes()[dim];
  MODELRUN_CHECK(start >= -size && start <= size,
                 "start out of range (expected to be in range of [{}, {}], but got {})", -size, size, start);
  if (start < 0) start += size;
  MODELRUN_CHECK(length <= size - start, "start ({}) + length ({}) exceeds dimension size ({})", start, length, size);
  Shape new_sizes = sizes();
  new_sizes[dim] = length;
  return as_strided(std::move(new_sizes), strides(), checked_add(storage_offset(), checked_mul(start, strides()[dim])));
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  dim = wrap_dim(dim, this->dim() + 1);
  Shape new_sizes = sizes();
  Shape new_strides = strides();
  new_strides.insert_at(dim, dim == this->dim() ? 1 : checked_mul(sizes()[dim], strides()[dim]));
  new_sizes.insert_at(dim, 1);
  return as_strided(std::move(new_sizes), std::move(new_strides));
}

Tensor Tensor::squeeze(int64_t dim) const {
  dim = wrap_dim(dim, this->dim());
  return this->dim() > 0 && sizes()[dim] == 1 ? select(dim, 0) : as_strided(sizes(), strides());
}

Tensor Tensor::expand(const Shape& sizes) const {
  const Shape& old_sizes = this->sizes();
  MODELRUN_CHECK(
      sizes.size() >= old_sizes.size(),
      "expand(): the number of sizes provided ({}) must be greater or equal to the number of dimensions in the "
      "tensor ({})",
      sizes.size(), old_sizes.size());
  const size_t added = sizes.size() - old_sizes.size();
  Shape new_sizes = sizes;
  Shape new_strides = Shape::filled(sizes.size(), 0);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (dim < added) {
      MODELRUN_CHECK(sizes[dim] >= 0,
                     "The expanded size of the tensor ({}) isn't allowed in a leading, non-existing dimension {}",
                     sizes[dim], dim);
      if (sizes[dim] == 1 && this->dim() > 0) new_strides[dim] = checked_mul(new_sizes[dim + 1], new_strides[dim + 1]);
      continue;
    }
    const int64_t size = old_sizes[dim - added];
    if (sizes[dim] == -1) new_sizes[dim] = size;
    MODELRUN_CHECK(
        new_sizes[dim] == size || size == 1,
        "The expanded size of the tensor ({}) must match the existing size ({}) at non-singleton dimension {}. "
        "Target sizes: {}. Tensor sizes: {}",
        sizes[dim], size, dim, sizes, old_sizes);
    if (new_sizes[dim] == size) new_strides[dim] = strides()[dim - added];
  }
  return as_strided(std::move(new_sizes), std::move(new_strides));
}

Tensor Tensor::reshape(const Shape& sizes) const {
  Shape new_sizes = infer_sizes(sizes, numel());
  if (std::optional<Shape> new_strides = view_strides(*this, new_sizes)) {
    return as_strided(std::move(new_sizes), std::move(*new_strides));
  }
  return contiguous().reshape(new_sizes);
}

Tensor Tensor::detach() const { return {storage(), dtype(), sizes(), strides(), storage_offset()}; }

}  // namespace modelrun
