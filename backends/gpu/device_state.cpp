#include "backends/gpu/device_state.h"

#include <modelrun/gpu.h>

#include "backends/gpu/plugin.h"
#include "core/base/check.h"

namespace modelrun {
namespace gpu {
namespace {

constexpr size_t kMaxPlans = 1024;

}  // namespace

std::optional<std::shared_ptr<const Plan>> PlanCache::find(const Problem& problem) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(problem);
  if (found == entries_.end()) return std::nullopt;
  found->second.last_use = ++clock_;
  return found->second.plan;
}

void PlanCache::insert(const Problem& problem, std::shared_ptr<const Plan> plan) {
  const std::scoped_lock lock(mutex_);
  if (entries_.size() == kMaxPlans) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  entries_[problem] = {std::move(plan), ++clock_};
}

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
          .host_transfers = state.host_transfers};
}

void release_gpu_cache(Device device) { gpu::DeviceState::of(device).allocator.release_cache(); }

}  // namespace modelrun
