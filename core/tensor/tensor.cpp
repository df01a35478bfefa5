#include <modelrun/tensor.h>

#include "core/base/check.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"
#include "core/tensor/layout.h"

namespace modelrun {
namespace {

void check_geometry(const Shape& sizes, const Shape& strides) {
  MODELRUN_CHECK(sizes.size() <= kMaxRank, "a tensor may have at most {} dimensions, not {}", kMaxRank, sizes.size());
  MODELRUN_CHECK(sizes.size() == strides.size(), "mismatch in length of strides {} and shape {}", strides, sizes);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    MODELRUN_CHECK(sizes[dim] >= 0, "Trying to create tensor with negative dimension {}: {}", sizes[dim], sizes);
    MODELRUN_CHECK(strides[dim] >= 0, "negative strides are not supported: {}", strides);
  }
}

size_t bytes_spanned(const Shape& sizes, const Shape& strides, DType dtype) {
  check_geometry(sizes, strides);
  return static_cast<size_t>(checked_mul(storage_extent(sizes, strides), element_size(dtype)));
}

}  // namespace

Tensor::Tensor(Ref<Storage> storage, DType dtype, Shape sizes, Shape strides, int64_t offset)
    : state_(Ref<detail::TensorState>::adopt(new detail::TensorState)) {
  const auto span = static_cast<int64_t>(bytes_spanned(sizes, strides, dtype));
  MODELRUN_CHECK(offset >= 0, "invalid storage offset {}", offset);
  const int64_t end = checked_add(checked_mul(offset, modelrun::element_size(dtype)), span);
  MODELRUN_CHECK(span == 0 || static_cast<size_t>(end) <= storage->size(),
                 "sizes {}, strides {} and storage offset {} of {} are out of bounds for storage of {} bytes", sizes,
                 strides, offset, dtype, storage->size());
  detail::TensorState& state = *state_;
  // Checked without the empty dimensions too, so that no product of some of the sizes can overflow.
  int64_t count = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    state.contiguous &= sizes[dim] == 1 || strides[dim] == count;
    count = checked_mul(count, std::max<int64_t>(sizes[dim], 1));
  }
  const int64_t described = checked_mul(count, modelrun::element_size(dtype));
  MODELRUN_CHECK(described <= span || static_cast<size_t>(described) <= view_limit(),
                 "a view of sizes {} is too large for the call's memory limit", sizes);
  state.numel = span == 0 ? 0 : count;
  state.contiguous |= span == 0;
  state.storage = std::move(storage);
  state.sizes = std::move(sizes);
  state.strides = std::move(strides);
  state.offset = offset;
  state.dtype = dtype;
}

int64_t Tensor::size(int64_t dim) const {
  MODELRUN_CHECK(this->dim() > 0, "Dimension specified as {} but tensor has no dimensions", dim);
  return sizes()[wrap_dim(dim, this->dim())];
}

int64_t Tensor::stride(int64_t dim) const {
  MODELRUN_CHECK(this->dim() > 0, "Dimension specified as {} but tensor has no dimensions", dim);
  return strides()[wrap_dim(dim, this->dim())];
}

void* Tensor::checked_data(DType expected, bool may_write) const {
  MODELRUN_CHECK(dtype() == expected, "expected a tensor of {}, but found {}", expected, dtype());
  // Inside a call, schemas say what is written. Outside, this is the only sign that a weight may change.
  if (may_write && storage()->is_watched() && current_context().options == nullptr) storage()->begin_write();
  return raw_data();
}

Scalar Tensor::item() const {
  MODELRUN_CHECK(numel() == 1, "a Tensor with {} elements cannot be converted to Scalar", numel());
  if (!device().is_cpu()) return to(Device()).item();
  if (dtype() == DType::Bool) return *raw_data() != std::byte{0};
  return dispatch_all(dtype(), [&]<class T>() -> Scalar {
    const T value = *data<const T>();
    if constexpr (std::is_integral_v<T>) {
      return value;
    } else if constexpr (is_complex(dtype_of<T>())) {
      return std::complex<double>(value);
    } else {
      return static_cast<double>(value);
    }
  });
}

Tensor empty_strided(const Shape& sizes, const Shape& strides, DType dtype, Device device) {
  return {make_ref<Storage>(bytes_spanned(sizes, strides, dtype), device), dtype, sizes, strides};
}

Tensor empty(const Shape& sizes, DType dtype, Device device) {
  return empty_strided(sizes, contiguous_strides(sizes), dtype, device);
}

Tensor empty_like(const Tensor& like, std::optional<DType> dtype) {
  const Shape strides =
      is_dense(like) && like.numel() > 0 ? like.strides() : dense_strides_like(like.sizes(), like.strides());
  return empty_strided(like.sizes(), strides, dtype.value_or(like.dtype()), like.device());
}

Tensor from_blob(void* data, const Shape& sizes, const Shape& strides, DType dtype, Device device,
                 std::shared_ptr<const void> owner) {
  const size_t bytes = bytes_spanned(sizes, strides, dtype);
  MODELRUN_CHECK(data != nullptr || bytes == 0, "from_blob() was given a null pointer");
  return {make_ref<Storage>(data, bytes, device, std::move(owner)), dtype, sizes, strides};
}

Tensor from_blob(void* data, const Shape& sizes, DType dtype, Device device, std::shared_ptr<const void> owner) {
  return from_blob(data, sizes, contiguous_strides(sizes), dtype, device, std::move(owner));
}

}  // namespace modelrun
