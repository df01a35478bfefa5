#pragma once

#include <modelrun/device.h>
#include <modelrun/libtorch/scalar_type.h>

namespace c10 {

/// Programs name the others in branches that they take only where such a device exists. Using one is an error.
enum class DeviceType : int8_t { CPU = 0, CUDA = 1, HIP = 6, Vulkan = 10, Metal = 11, XPU = 12, MPS = 13, Meta = 14 };
inline constexpr DeviceType kCPU = DeviceType::CPU;
inline constexpr DeviceType kCUDA = DeviceType::CUDA;
inline constexpr DeviceType kHIP = DeviceType::HIP;
inline constexpr DeviceType kXPU = DeviceType::XPU;
inline constexpr DeviceType kMPS = DeviceType::MPS;
inline constexpr DeviceType kVulkan = DeviceType::Vulkan;
inline constexpr DeviceType kMetal = DeviceType::Metal;
inline constexpr DeviceType kMeta = DeviceType::Meta;
using DeviceIndex = int8_t;

MODELRUN_API std::string DeviceTypeName(DeviceType type, bool lower_case = false);
MODELRUN_API std::ostream& operator<<(std::ostream& stream, DeviceType type);

struct MODELRUN_API Device {
  using Type = DeviceType;

  /// An index of -1 is the first device.
  constexpr Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
  Device(const std::string& name);
  explicit Device(modelrun::Device native);

  DeviceType type() const { return type_; }
  DeviceIndex index() const { return index_; }
  bool has_index() const { return index_ != -1; }
  void set_index(DeviceIndex index) { index_ = index; }
  bool is_cpu() const { return type_ == kCPU; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_hip() const { return type_ == kHIP; }
  bool is_xpu() const { return type_ == kXPU; }
  bool is_mps() const { return type_ == kMPS; }
  std::string str() const;
  bool operator==(const Device&) const = default;

  /// Throws for a kind of device that modelrun does not have.
  modelrun::Device native() const;

 private:
  DeviceType type_;
  DeviceIndex index_;
};

MODELRUN_API std::ostream& operator<<(std::ostream& stream, const Device& device);

enum class Layout : int8_t { Strided };
inline constexpr Layout kStrided = Layout::Strided;
inline std::ostream& operator<<(std::ostream& stream, Layout /*strided*/) { return stream << "Strided"; }

enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

struct TensorOptions {
  TensorOptions() = default;
  TensorOptions(ScalarType dtype) : dtype_(dtype) {}
  TensorOptions(caffe2::TypeMeta dtype) : dtype_(dtype.toScalarType()) {}
  TensorOptions(Layout /*strided*/) {}
  TensorOptions(MemoryFormat format) : memory_format_(format) {}
  TensorOptions(DeviceType type, DeviceIndex index = -1) : device_(Device(type, index)) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(const std::string& device) : device_(Device(device)) {}
  TensorOptions(const char* device) : device_(Device(device)) {}

  [[nodiscard]] TensorOptions dtype(std::optional<ScalarType> dtype) const {
    return with(&TensorOptions::dtype_, dtype);
  }
  [[nodiscard]] TensorOptions dtype(caffe2::TypeMeta meta) const { return dtype(meta.toScalarType()); }
  template <class T>
  TensorOptions& dtype() {
    dtype_ = CppTypeToScalarType<T>::value;
    return *this;
  }
  [[nodiscard]] TensorOptions device(std::optional<Device> device) const {
    return with(&TensorOptions::device_, device);
  }
  [[nodiscard]] TensorOptions device(DeviceType type, DeviceIndex index) const { return device(Device(type, index)); }
  [[nodiscard]] TensorOptions device_index(DeviceIndex index) const { return device(kCUDA, index); }
  [[nodiscard]] TensorOptions layout(std::optional<Layout> /*strided*/) const { return *this; }
  [[nodiscard]] TensorOptions memory_format(std::optional<MemoryFormat> format) const {
    return with(&TensorOptions::memory_format_, format);
  }
  [[nodiscard]] TensorOptions requires_grad(std::optional<bool> wanted) const {
    return with(&TensorOptions::requires_grad_, wanted);
  }
  /// Only a hint about speed.
  [[nodiscard]] TensorOptions pinned_memory(std::optional<bool> /*pinned*/) const { return *this; }

  caffe2::TypeMeta dtype() const { return scalarTypeToTypeMeta(dtype_.value_or(kFloat)); }
  Device device() const { return device_.value_or(kCPU); }
  Layout layout() const { return kStrided; }
  bool requires_grad() const { return requires_grad_.value_or(false); }
  bool has_dtype() const { return dtype_.has_value(); }
  bool has_device() const { return device_.has_value(); }
  std::optional<ScalarType> scalar_type_opt() const { return dtype_; }
  std::optional<Device> device_opt() const { return device_; }
  std::optional<MemoryFormat> memory_format_opt() const { return memory_format_; }

 private:
  template <class T>
  TensorOptions with(T TensorOptions::* field, const T& value) const {
    TensorOptions changed = *this;
    changed.*field = value;
    return changed;
  }

  std::optional<ScalarType> dtype_;
  std::optional<Device> device_;
  std::optional<MemoryFormat> memory_format_;
  std::optional<bool> requires_grad_;
};

inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions dtype(caffe2::TypeMeta meta) { return meta; }
template <class T>
TensorOptions dtype() {
  return CppTypeToScalarType<T>::value;
}
inline TensorOptions device(Device which) { return which; }
inline TensorOptions layout(Layout which) { return which; }
inline TensorOptions memory_format(MemoryFormat format) { return format; }
inline TensorOptions requires_grad(bool wanted = true) { return TensorOptions().requires_grad(wanted); }

}  // namespace c10

template <>
struct std::hash<c10::Device> {
  size_t operator()(c10::Device device) const {
    return static_cast<size_t>(device.type()) << 8U | uint8_t(device.index());
  }
};

namespace at {
using namespace c10;
}

namespace torch {

using namespace at;

using Dtype = ScalarType;
inline constexpr Dtype kUInt8 = kByte, kU8 = kByte;
inline constexpr Dtype kInt8 = kChar, kI8 = kChar;
inline constexpr Dtype kInt16 = kShort, kI16 = kShort;
inline constexpr Dtype kInt32 = kInt, kI32 = kInt;
inline constexpr Dtype kInt64 = kLong, kI64 = kLong;
inline constexpr Dtype kFloat16 = kHalf, kF16 = kHalf;
inline constexpr Dtype kFloat32 = kFloat, kF32 = kFloat;
inline constexpr Dtype kFloat64 = kDouble, kF64 = kDouble;

}  // namespace torch
