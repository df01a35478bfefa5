#include "backends/backend.h"

#include "backends/cpu/cpu_backend.h"
#include "core/check.h"

namespace modelrun {

const Backend& backend_for(Device device) {
  MODELRUN_CHECK(device.is_cpu(), "cannot use {}: this build has no GPU backend", device);
  return cpu::backend();
}

int device_count() { return 0; }

}  // namespace modelrun
