#pragma once

#include <modelrun/tensor.h>

#include "core/base/function_ref.h"

namespace modelrun {

/// The profile's name for the kernel of an operator that a device had no kernel for.
inline constexpr std::string_view kThroughTheCpu = "through the CPU";

/// The memory of a device other than the CPU. Thread-safe.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  /// Throws an Error when the device is full.
  virtual void* allocate(size_t bytes, Device device) = 0;
  virtual void free(void* block, size_t bytes, Device device) noexcept = 0;
  /// Either side may be the CPU. Host memory may be read or reused as soon as this returns.
  virtual void copy(void* destination, Device to, const void* source, Device from, size_t bytes) = 0;
  /// Runs `work` with a current_stream() on `device`.
  virtual void run_on_stream(Device device, FunctionRef<void()> work) = 0;
};

/// Its methods throw if the device cannot be used. Defined beside backend_for().
DeviceMemory& device_memory(Device device);

/// Tensor::copy_() for tensors on two devices.
void copy_between_devices(const Tensor& destination, const Tensor& source);

}  // namespace modelrun
