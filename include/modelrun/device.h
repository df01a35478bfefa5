#pragma once

#include <modelrun/api.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace modelrun {

enum class DeviceType : uint8_t { Cpu, Cuda };

namespace detail {

struct DeviceKind {
  std::string_view name;
  /// Its DLDeviceType.
  int dlpack_code;
};

/// By DeviceType.
inline constexpr DeviceKind kDeviceKinds[] = {{"cpu", 1}, {"cuda", 2}};

}  // namespace detail

class MODELRUN_API Device {
 public:
  constexpr Device() = default;
  constexpr Device(DeviceType type, int16_t index = 0) : type_(type), index_(index) {}
  /// Parses "cpu", "cuda" or "cuda:1". Whether the device exists is checked when it is first used.
  explicit Device(std::string_view name);

  constexpr DeviceType type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_ == DeviceType::Cpu; }
  constexpr bool is_cuda() const { return type_ == DeviceType::Cuda; }
  constexpr const detail::DeviceKind& kind() const { return detail::kDeviceKinds[static_cast<size_t>(type_)]; }
  /// "cpu" or "cuda:0".
  std::string str() const;
  bool operator==(const Device&) const = default;

 private:
  DeviceType type_ = DeviceType::Cpu;
  int16_t index_ = 0;
};

/// How many GPUs can be used: 0 when the plug-in, the driver or a device is missing.
MODELRUN_API int device_count();

/// The threads of a call whose module names no number, and of operators outside a call. Thread-safe.
MODELRUN_API int default_threads();
/// For the whole process, from the next kernel on. 0 goes back to the allowed cores, at most OMP_NUM_THREADS.
MODELRUN_API void set_default_threads(int threads);

}  // namespace modelrun
