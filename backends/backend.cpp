#include "backends/backend.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/gpu/gpu_backend.h"

namespace modelrun {

const Backend& backend_for(Device device) { return device.is_cpu() ? cpu::backend() : gpu::backend(); }

DeviceMemory& device_memory(Device /*device*/) { return gpu::memory(); }

}  // namespace modelrun
