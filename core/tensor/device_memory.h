#pragma once

#include <modelrun/tensor.h>

#include "core/base/function_ref.h"

namespace modelrun {

/// The profile's name for the kernel of an operator that a device had no kernel for.
inline constexpr std::string_view kThroughTheCpu = "through the CPU";

/// What tensors themselves need of a kind of device. It is the part of a Backend that core/ sees. Thread-safe.
class DeviceMemory {
 public:
  /// Throws an Error when the device is full.
  virtual void* allocate(size_t bytes, Device device) const = 0;
  virtual void free(void* block, size_t bytes, Device device) const noexcept = 0;
  /// Either side may be the CPU. Host memory may be read or reused as soon as this returns.
  virtual void copy(void* destination, Device to, const void* source, Device from, size_t bytes) const = 0;
  /// Runs `work`, with a current_stream() on `device` if it has streams.
  virtual void run_on_stream(Device /*device*/, FunctionRef<void()> work) const { work(); }
  /// ElementwiseKernels::copy() and fill().
  virtual void copy_elements(const Tensor& source, const Tensor& out) const = 0;
  virtual void fill_elements(const Scalar& value, const Tensor& out) const = 0;

 protected:
  /// Registers this object for the type.
  explicit DeviceMemory(DeviceType type) noexcept;
  /// Trivial, so that a backend still serves the tensors that static destructors free.
  ~DeviceMemory() = default;
};

/// Its methods throw if the device cannot be used.
const DeviceMemory& device_memory(Device device);

}  // namespace modelrun
