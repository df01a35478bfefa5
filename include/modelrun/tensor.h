#pragma once

#include <modelrun/scalar.h>
#include <modelrun/shape.h>
#include <modelrun/storage.h>

#include <optional>

// The library itself is built without the typed API, which is generated from it. The API adds only inline functions,
// so code that is built with it and code that is built without it can share tensors.
#ifndef MODELRUN_NO_TYPED_API
#include <modelrun/typed/parameters.h>
#endif

namespace modelrun {

/// An order of strides. The numbers are PyTorch's.
enum class MemoryFormat : uint8_t { Contiguous = 0, Preserve = 1, ChannelsLast = 2, ChannelsLast3d = 3 };

namespace detail {

/// What Tensor handles share. Only modelrun itself should touch it.
struct MODELRUN_API TensorState final : RefCounted {
  Ref<Storage> storage;
  Shape sizes;
  Shape strides;
  int64_t offset = 0;
  int64_t numel = 0;
  DType dtype = DType::Float32;
  bool contiguous = true;
  /// Null unless the tensor takes part in differentiation.
  Ref<RefCounted> autograd;
};

}  // namespace detail

/// A handle to a strided view of a Storage. Copies of the handle are the same tensor, as in Python, so `const`
/// says nothing about the elements. Any number of threads may read one tensor; a writer needs it to itself.
/// Strides and offsets count elements and are never negative. Dimension arguments may count from the end.
class MODELRUN_API Tensor {
 public:
  /// An undefined tensor, of which only defined() may be asked. As a Value it is None.
  Tensor() = default;
  /// Throws unless every element lies inside `storage`.
  Tensor(Ref<Storage> storage, DType dtype, Shape sizes, Shape strides, int64_t offset = 0);
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Assignment rebinds the handle, so `x.select(0, 1) = y` would write nothing, and does not compile.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  bool defined() const { return static_cast<bool>(state_); }
  DType dtype() const { return state_->dtype; }
  Device device() const { return state_->storage->device(); }
  const Shape& sizes() const { return state_->sizes; }
  const Shape& strides() const { return state_->strides; }
  int64_t dim() const { return static_cast<int64_t>(state_->sizes.size()); }
  int64_t size(int64_t dim) const;
  int64_t stride(int64_t dim) const;
  int64_t numel() const { return state_->numel; }
  int64_t element_size() const { return modelrun::element_size(dtype()); }
  size_t nbytes() const { return static_cast<size_t>(numel() * element_size()); }
  bool is_contiguous() const { return state_->contiguous; }
  const Ref<Storage>& storage() const { return state_->storage; }
  int64_t storage_offset() const { return state_->offset; }
  /// Python's `is`.
  bool is_same(const Tensor& other) const { return state_ == other.state_; }

  /// The first element; the others follow by strides(). Throws if T is not the dtype. Asking a module's parameter
  /// for a non-const T counts as writing it, so ask again for each round of writes, and use data<const T>() to read.
  template <class T>
  T* data() const {
    return static_cast<T*>(checked_data(dtype_of<T>(), !std::is_const_v<T>));
  }
  /// The first element, with no check and no bookkeeping.
  std::byte* raw_data() const { return state_->storage->data() + state_->offset * element_size(); }
  /// The only element.
  Scalar item() const;
  template <class T>
  T item() const {
    return item().to<T>();
  }
  /// The elements in logical order, converted to T.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor dense = to(Device()).to(dtype_of<T>()).contiguous();
    const T* first = dense.data<const T>();
    return std::vector<T>(first, first + numel());
  }

  // Views.
  Tensor as_strided(Shape sizes, Shape strides, std::optional<int64_t> offset = {}) const;
  Tensor permute(const Shape& dims) const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor select(int64_t dim, int64_t index) const;
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  Tensor unsqueeze(int64_t dim) const;
  Tensor squeeze(int64_t dim) const;
  /// -1 keeps a size.
  Tensor expand(const Shape& sizes) const;
  /// A view where the strides allow one, and otherwise a copy. One size may be -1.
  Tensor reshape(const Shape& sizes) const;

  // These return the tensor itself when nothing would change.
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;

  /// Keeps the order of the strides.
  Tensor clone() const;
  /// Broadcasts and converts `source`, from any device.
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(const Scalar& value) const;
  Tensor sum() const;

  // Reverse-mode gradients.
  bool requires_grad() const;
  const Tensor& set_requires_grad(bool requires_grad = true) const;
  /// Adds this tensor's gradient to grad() of each leaf. `seed` may be left out for a single element.
  void backward(const Tensor& seed = {}, bool retain_graph = false, bool create_graph = false) const;
  /// Undefined until a backward() reaches this tensor.
  Tensor grad() const;
  void zero_grad() const;
  /// A view that takes no part in differentiation.
  Tensor detach() const;

#ifndef MODELRUN_NO_TYPED_API
#include <modelrun/typed/methods.inc>
#endif

  detail::TensorState& state() const { return *state_; }

 private:
  void* checked_data(DType expected, bool may_write) const;

  Ref<detail::TensorState> state_;
};

using TensorList = CachedVector<Tensor>;

MODELRUN_API Tensor empty(const Shape& sizes, DType dtype = DType::Float32, Device device = {});
MODELRUN_API Tensor empty_strided(const Shape& sizes, const Shape& strides, DType dtype = DType::Float32,
                                  Device device = {});
/// Uninitialised, with the sizes, device and stride order of `like`.
MODELRUN_API Tensor empty_like(const Tensor& like, std::optional<DType> dtype = {});
MODELRUN_API Tensor full(const Shape& sizes, const Scalar& value, DType dtype = DType::Float32, Device device = {});
MODELRUN_API Tensor zeros(const Shape& sizes, DType dtype = DType::Float32, Device device = {});
MODELRUN_API Tensor ones(const Shape& sizes, DType dtype = DType::Float32, Device device = {});

/// Wraps the caller's contiguous memory without a copy. It must outlive the tensor, unless `owner` keeps it alive.
MODELRUN_API Tensor from_blob(void* data, const Shape& sizes, DType dtype = DType::Float32, Device device = {},
                              std::shared_ptr<const void> owner = {});
MODELRUN_API Tensor from_blob(void* data, const Shape& sizes, const Shape& strides, DType dtype, Device device = {},
                              std::shared_ptr<const void> owner = {});
/// With the dtype of T.
template <class T>
Tensor from_blob(T* data, const Shape& sizes)
  requires(!std::is_void_v<T>)
{
  return from_blob(data, sizes, dtype_of<T>());
}

/// A one-dimensional copy of `values`.
template <class T>
Tensor tensor(const std::vector<T>& values) {
  Tensor result = empty({static_cast<int64_t>(values.size())}, dtype_of<T>());
  T* out = result.data<T>();
  for (const T value : values) *out++ = value;
  return result;
}
template <class T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(std::vector<T>(values));
}

}  // namespace modelrun

#ifndef MODELRUN_NO_TYPED_API
#include <modelrun/typed/methods.h>
#endif
