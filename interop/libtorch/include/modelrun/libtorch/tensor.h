#pragma once

#include <modelrun/libtorch/typed_call.h>
#include <modelrun/typed/accessor.h>
#include <modelrun/typed/subscripts.h>

#include <functional>

namespace at {

namespace indexing {
class TensorIndex;
}
class MutableGrad;

template <class T, size_t Rank>
using TensorAccessor = modelrun::Accessor<T, Rank>;

/// What Tensor::type() returns.
class DeprecatedTypeProperties {
 public:
  DeprecatedTypeProperties(ScalarType dtype, DeviceType device) : dtype_(dtype), device_(device) {}

  ScalarType scalarType() const { return dtype_; }
  DeviceType device_type() const { return device_; }
  bool is_cuda() const { return device_ == kCUDA; }
  std::string toString() const { return str(DeviceTypeName(device_), dtype_, "Type"); }
  operator TensorOptions() const { return TensorOptions(dtype_).device(device_); }
  bool operator==(const DeprecatedTypeProperties&) const = default;

 private:
  ScalarType dtype_;
  DeviceType device_;
};

inline std::ostream& operator<<(std::ostream& stream, const DeprecatedTypeProperties& type) {
  return stream << type.toString();
}

/// A modelrun::Tensor with libtorch's methods.
class MODELRUN_API Tensor {
 public:
  Tensor() = default;
  template <std::same_as<modelrun::Tensor> T>
  explicit Tensor(T native) : native_(std::move(native)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;
  /// Assigning to a name rebinds it. Assigning to a temporary, as in `x[0] = y`, writes the elements.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(const Scalar& value) &&;

  /// The same tensor, for modelrun's own API.
  const modelrun::Tensor& native() const { return native_; }

  bool defined() const { return native_.defined(); }
  void reset() { native_ = {}; }
  bool has_storage() const { return defined(); }
  bool is_same(const Tensor& other) const { return native_.is_same(other.native_); }
  bool is_alias_of(const Tensor& other) const { return checked().storage() == other.checked().storage(); }

  IntArrayRef sizes() const;
  IntArrayRef strides() const { return checked().strides(); }
  int64_t dim() const { return static_cast<int64_t>(sizes().size()); }
  int64_t ndimension() const { return dim(); }
  int64_t size(int64_t dim) const;
  int64_t stride(int64_t dim) const;
  int64_t numel() const { return defined() ? native_.numel() : 0; }
  int64_t storage_offset() const { return checked().storage_offset(); }
  int64_t element_size() const { return checked().element_size(); }
  size_t itemsize() const { return element_size(); }
  size_t nbytes() const { return checked().nbytes(); }
  bool is_contiguous() const { return !defined() || native_.is_contiguous(); }

  ScalarType scalar_type() const { return defined() ? ScalarType(native_.dtype()) : ScalarType::Undefined; }
  caffe2::TypeMeta dtype() const { return scalarTypeToTypeMeta(scalar_type()); }
  Device device() const { return Device(checked().device()); }
  DeviceIndex get_device() const { return device().index(); }
  Layout layout() const { return kStrided; }
  DeprecatedTypeProperties type() const { return {scalar_type(), device().type()}; }
  TensorOptions options() const { return TensorOptions(scalar_type()).device(device()); }
  bool is_cpu() const { return defined() && native_.device().is_cpu(); }
  bool is_cuda() const { return defined() && native_.device().is_cuda(); }
  bool is_mps() const { return false; }
  bool is_xpu() const { return false; }
  bool is_meta() const { return false; }
  bool is_sparse() const { return false; }
  bool is_quantized() const { return false; }
  /// "CPUFloatType".
  std::string toString() const;
  /// Writes the type and the sizes to standard error.
  void print() const;

  /// The pointer may be kept and written through at any time, so a module stops packing or folding a weight once it
  /// has been asked for one. const_data_ptr() costs nothing.
  void* data_ptr() const;
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return checked().raw_data(); }
  template <class T>
  T* data_ptr() const {
    expect(CppTypeToScalarType<T>::value);
    return static_cast<T*>(std::is_const_v<T> ? native_.raw_data() : data_ptr());
  }
  template <class T>
  T* mutable_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  const T* const_data_ptr() const {
    return data_ptr<const T>();
  }
  template <class T>
  T* data() const {
    return data_ptr<T>();
  }
  Tensor data() const;
  Scalar item() const;
  template <class T>
  T item() const {
    return item().to<T>();
  }
  template <class T, size_t Rank>
  TensorAccessor<T, Rank> accessor() const& {
    expect_rank(Rank);
    return {data_ptr<T>(), sizes().data(), strides().data()};
  }
  template <class T, size_t Rank>
  TensorAccessor<T, Rank> accessor() && = delete;

  Tensor operator[](int64_t index) const;
  Tensor operator[](const Scalar& index) const;
  Tensor operator[](const Tensor& index) const;
  /// `x[1.5]` is an error, not `x[1]`.
  Tensor operator[](std::floating_point auto index) const = delete;
  Tensor index(ArrayRef<indexing::TensorIndex> indices) const;
  Tensor index(std::initializer_list<indexing::TensorIndex> indices) const;
  Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Tensor& value);
  Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Scalar& value);
  Tensor& index_put_(std::initializer_list<indexing::TensorIndex> indices, const Tensor& value);
  Tensor& index_put_(std::initializer_list<indexing::TensorIndex> indices, const Scalar& value);

  Tensor toType(ScalarType type) const;
  Tensor to(caffe2::TypeMeta type, bool non_blocking = false, bool copy = false) const;
  Tensor to(Device device, caffe2::TypeMeta type, bool non_blocking = false, bool copy = false) const;

  bool requires_grad() const { return defined() && native_.requires_grad(); }
  const Tensor& set_requires_grad(bool wanted) const;
  bool is_leaf() const;
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {}, bool create_graph = false,
                std::optional<TensorList> inputs = {}) const;
  Tensor grad() const;
  MutableGrad mutable_grad() const;

#ifndef MODELRUN_NO_TYPED_API
#include <modelrun/libtorch/generated/methods.inc>
#endif

 private:
  /// Throws if the tensor is undefined.
  const modelrun::Tensor& checked() const;
  void expect(ScalarType type) const;
  void expect_rank(size_t rank) const;

  modelrun::Tensor native_;
};

/// What mutable_grad() returns: the gradient, where assigning to the expression or resetting it reaches the owner.
class MODELRUN_API MutableGrad : public Tensor {
 public:
  explicit MutableGrad(const Tensor& owner) : Tensor(owner.grad()), owner_(owner) {}

  void operator=(const Tensor& gradient) &&;
  void reset() && { std::move(*this) = Tensor(); }

 private:
  Tensor owner_;
};

MODELRUN_API std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);
MODELRUN_API void print(const Tensor& tensor, int64_t line_width = 80);

namespace indexing {

inline constexpr std::nullopt_t None = std::nullopt;
inline constexpr auto Ellipsis = modelrun::kEllipsis;

struct Slice : modelrun::Slice {
  Slice(std::optional<int64_t> first = {}, std::optional<int64_t> end = {}, std::optional<int64_t> stride = {})
      : modelrun::Slice(first, end, stride.value_or(1)) {}
};

class MODELRUN_API TensorIndex : public modelrun::Index {
 public:
  TensorIndex(std::nullopt_t /*none*/) : Index(modelrun::kNewAxis) {}
  TensorIndex(decltype(Ellipsis) ellipsis) : Index(ellipsis) {}
  /// "...".
  TensorIndex(const char* ellipsis);
  TensorIndex(std::integral auto position) : Index(position) {}
  TensorIndex(const Slice& slice) : Index(slice) {}
  TensorIndex(const Tensor& tensor) : Index(tensor.native()) {}
};

}  // namespace indexing

using Deleter = std::function<void(void*)>;

/// Wraps the caller's memory. Whatever the pointer's type, the dtype is float32 unless the options name another.
MODELRUN_API Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options = {});
MODELRUN_API Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const TensorOptions& options = {});
MODELRUN_API Tensor from_blob(void* data, IntArrayRef sizes, const Deleter& deleter, const TensorOptions& options = {});
MODELRUN_API Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const Deleter& deleter,
                              const TensorOptions& options = {});

/// Unlike torch::tensor(), this keeps the C++ type's dtype.
template <class T>
Tensor tensor(ArrayRef<T> numbers, const TensorOptions& options = {}) {
  const ScalarType given = CppTypeToScalarType<T>::value;
  const Tensor view = from_blob(const_cast<T*>(numbers.data()), std::ssize(numbers), given);
  return view.to(options.device(), scalarTypeToTypeMeta(options.scalar_type_opt().value_or(given)), false, true);
}
template <class T>
Tensor tensor(const std::vector<T>& numbers, const TensorOptions& options = {}) {
  return at::tensor(ArrayRef<T>(numbers), options);
}
template <class T>
Tensor tensor(std::initializer_list<T> numbers, const TensorOptions& options = {}) {
  return at::tensor(ArrayRef<T>(numbers), options);
}

}  // namespace at

namespace modelrun::libtorch {

/// The argument of torch::tensor(): a number, a vector or an array of numbers, or nested braced lists of numbers.
class MODELRUN_API TensorData {
 public:
  TensorData();
  template <class T>
  TensorData(const T& number)
    requires(!std::is_same_v<T, c10::Scalar> && std::is_convertible_v<T, c10::Scalar>)
      : TensorData(&number, {}, c10::CppTypeToScalarType<T>::value) {}
  template <class T>
  TensorData(c10::ArrayRef<T> numbers)
      : TensorData(numbers.data(), {static_cast<int64_t>(numbers.size())}, c10::CppTypeToScalarType<T>::value) {}
  template <class T>
  TensorData(const std::vector<T>& numbers) : TensorData(c10::ArrayRef<T>(numbers)) {}
  TensorData(std::initializer_list<TensorData> rows);

  /// Where the options name no dtype, ints become int64 and doubles float32.
  at::Tensor to_tensor(const c10::TensorOptions& options) const;

 private:
  TensorData(const void* numbers, const Shape& sizes, c10::ScalarType type);

  Tensor elements_;
};

}  // namespace modelrun::libtorch

namespace torch {

inline Tensor tensor(const modelrun::libtorch::TensorData& data, const TensorOptions& options = {}) {
  return data.to_tensor(options);
}

}  // namespace torch
