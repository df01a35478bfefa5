#pragma once

#include <modelrun/device.h>

#include <cstddef>
#include <cstdint>

namespace modelrun {

/// The cudaStream_t on which an operator's `cuda` kernel must do its work. Its device is the thread's current one.
/// The kernel may return before the work is done. Throws when called from anywhere else.
MODELRUN_API void* current_stream();

/// One GPU's memory now, and its running totals for the process.
struct GpuUsage {
  /// Held by tensors and by captured graphs.
  size_t bytes_in_use = 0;
  /// Free, and kept for reuse.
  size_t bytes_cached = 0;
  uint64_t graphs_captured = 0;
  uint64_t graphs_replayed = 0;
  /// Copies to or from the host, each of which waits for the GPU.
  uint64_t host_transfers = 0;
  /// Our kernels and the libraries' plans. Those in a graph count once, when it is captured.
  uint64_t kernels_launched = 0;
};

MODELRUN_API GpuUsage gpu_usage(Device device = DeviceType::Cuda);
/// Hands the cached memory back to the driver, for another library in the process to use.
MODELRUN_API void release_gpu_cache(Device device = DeviceType::Cuda);

}  // namespace modelrun
