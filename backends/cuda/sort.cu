// CUB is slow to compile, so the backend brings every dtype to this one instantiation.

#include <cub/device/device_radix_sort.cuh>

#include "backends/cuda/kernels.h"

namespace modelrun::cuda {

cudaError_t sort(cudaStream_t stream, const gpu::SortTask& task, void* workspace, size_t& workspace_bytes) {
  return cub::DeviceRadixSort::SortPairs(workspace, workspace_bytes, task.keys[0], task.keys[1], task.values[0],
                                         task.values[1], task.count, 0, task.key_bits, stream);
}

}  // namespace modelrun::cuda
