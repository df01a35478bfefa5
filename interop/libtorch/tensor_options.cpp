#include <modelrun/libtorch/tensor_options.h>

#include <charconv>

using modelrun::libtorch::translated;

namespace c10 {
namespace {

constexpr std::tuple<DeviceType, std::string_view, std::string_view> kDeviceNames[] = {
    {kCPU, "cpu", "CPU"}, {kCUDA, "cuda", "CUDA"},       {kHIP, "hip", "HIP"},       {kXPU, "xpu", "XPU"},
    {kMPS, "mps", "MPS"}, {kVulkan, "vulkan", "VULKAN"}, {kMetal, "metal", "METAL"}, {kMeta, "meta", "META"}};

modelrun::DType native(ScalarType type) {
  return translated([&] { return modelrun::dtype_from_code(static_cast<int64_t>(type)); });
}

}  // namespace

Error::Error(std::string message) : message_(std::move(message)) {}

const char* Error::what() const noexcept { return message_.c_str(); }

const char* toString(ScalarType type) {
#define MODELRUN_NAME(Type, Name, code, meta_name) \
  if (type == ScalarType::Name) return #Name;
  MODELRUN_SCALAR_TYPES(MODELRUN_NAME)
#undef MODELRUN_NAME
  return "Undefined";
}

std::ostream& operator<<(std::ostream& stream, ScalarType type) { return stream << toString(type); }

size_t elementSize(ScalarType type) { return modelrun::element_size(native(type)); }

ScalarType promoteTypes(ScalarType a, ScalarType b) {
  return ScalarType(modelrun::promote_types(native(a), native(b)));
}

std::ostream& operator<<(std::ostream& stream, const Scalar& scalar) {
  if (scalar.isBoolean()) return stream << (scalar.toBool() ? "true" : "false");
  if (scalar.isComplex()) return stream << scalar.toComplexDouble();
  return scalar.isFloatingPoint() ? stream << scalar.toDouble() : stream << scalar.toLong();
}

std::string DeviceTypeName(DeviceType type, bool lower_case) {
  for (const auto& [known, lower, upper] : kDeviceNames) {
    if (known == type) return std::string(lower_case ? lower : upper);
  }
  AT_ERROR("Unknown device: ", static_cast<int>(type));
}

std::ostream& operator<<(std::ostream& stream, DeviceType type) { return stream << DeviceTypeName(type, true); }

Device::Device(const std::string& name) : Device(kCPU) {
  const size_t colon = name.find(':');
  const auto* known = std::ranges::find(kDeviceNames, name.substr(0, colon), [](auto& row) { return get<1>(row); });
  bool is_valid = known != std::end(kDeviceNames);
  if (colon != std::string::npos) {
    const auto [end, error] = std::from_chars(name.data() + colon + 1, name.data() + name.size(), index_);
    is_valid = is_valid && error == std::errc() && end == name.data() + name.size() && index_ >= 0;
  }
  TORCH_CHECK(is_valid, "Invalid device string: '", modelrun::printable(name), "'");
  type_ = get<0>(*known);
}

Device::Device(modelrun::Device native)
    : Device(native.is_cpu() ? Device(kCPU) : Device(kCUDA, static_cast<DeviceIndex>(native.index()))) {}

std::string Device::str() const {
  return DeviceTypeName(type_, true) + (has_index() ? ":" + std::to_string(index_) : "");
}

modelrun::Device Device::native() const {
  TORCH_CHECK(is_cpu() || is_cuda(), "modelrun has no ", type_, " devices: it runs on cpu and cuda");
  return is_cpu() ? modelrun::Device() : modelrun::Device(modelrun::DeviceType::Cuda, std::max<int16_t>(index_, 0));
}

std::ostream& operator<<(std::ostream& stream, const Device& device) { return stream << device.str(); }

}  // namespace c10

namespace caffe2 {

std::string_view TypeMeta::name() const {
#define MODELRUN_NAME(Type, Name, code, meta_name) \
  if (type_ == c10::ScalarType::Name) return meta_name;
  MODELRUN_SCALAR_TYPES(MODELRUN_NAME)
#undef MODELRUN_NAME
  return "nullptr (uninitialized)";
}

std::ostream& operator<<(std::ostream& stream, TypeMeta meta) { return stream << meta.name(); }

}  // namespace caffe2
