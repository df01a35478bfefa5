#include "core/tensor/device_memory.h"

#include "core/base/check.h"

namespace modelrun {
namespace {

constinit const DeviceMemory* registered[std::size(detail::kDeviceKinds)] = {};

}  // namespace

DeviceMemory::DeviceMemory(DeviceType type) noexcept { registered[static_cast<size_t>(type)] = this; }

const DeviceMemory& device_memory(Device device) {
  const DeviceMemory* memory = registered[static_cast<size_t>(device.type())];
  MODELRUN_CHECK(memory != nullptr, "this build of modelrun has no backend for {}", device);
  return *memory;
}

}  // namespace modelrun
