#include "backends/gpu/device_state.h"

#include <modelrun/gpu.h>

#include "backends/gpu/plugin.h"
#include "core/base/check.h"

namespace modelrun {
namespace gpu {

DeviceState& DeviceState::of(Device device) {
  MODELRUN_CHECK(device.is_cuda(), "expected a GPU, not {}", device);
  Driver& driver = driver_for(device.index());
  static auto& states = *[&] {
    auto* all = new std::deque<DeviceState>;
    for (int index = 0; index < device_count(); ++index) {
      all->emplace_back(driver, Device(DeviceType::Cuda, static_cast<int16_t>(index)));
    }
    return all;
  }();
  return states[device.index()];
}

}  // namespace gpu

GpuUsage gpu_usage(Device device) {
  const gpu::DeviceState& state = gpu::DeviceState::of(device);
  return {.bytes_in_use = state.allocator.bytes_in_use(),
          .bytes_cached = state.allocator.bytes_cached(),
          .graphs_captured = state.graphs_captured,
          .graphs_replayed = state.graphs_replayed,
          .host_transfers = state.host_transfers,
          .kernels_launched = state.kernels_launched};
}

void release_gpu_cache(Device device) { gpu::DeviceState::of(device).allocator.release_cache(); }

}  // namespace modelrun
