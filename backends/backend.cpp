#include "backends/backend.h"

#include "backends/cpu/cpu_backend.h"
#include "core/check.h"
#include "core/device_memory.h"

namespace modelrun {

const Backend& backend_for(Device device) {
  MODELRUN_CHECK(device.is_cpu(), "cannot use {}: this build has no GPU backend", device);
  return cpu::backend();
}

DeviceMemory& device_memory(Device device) { fail("cannot use {}: this build has no GPU backend", device); }

int device_count() { return 0; }

}  // namespace modelrun
