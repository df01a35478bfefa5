#pragma once

#include "backends/gpu/kernels/all.h"

/// The bodies in backends/gpu/kernels/ as CUDA kernels.
namespace modelrun::cuda {

struct CudaThread {
  MODELRUN_DEVICE int64_t block() const { return blockIdx.x; }
  MODELRUN_DEVICE int lanes() const { return static_cast<int>(blockDim.x); }
  MODELRUN_DEVICE int lane() const { return static_cast<int>(threadIdx.x); }
  MODELRUN_DEVICE void barrier() const { __syncthreads(); }
  template <class V>
  MODELRUN_DEVICE V exchange(V value, int distance) const {
    return __shfl_xor_sync(~0U, value, distance);
  }
};

// __grid_constant__ lets a body index its parameters where they are, and not in a copy for each thread.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxLanes) run_team(const __grid_constant__ Kernel kernel) {
  __shared__ gpu::TeamMemory<Kernel> memory;
  gpu::BlockTeam<Kernel, CudaThread> team({}, memory);
  kernel.run(team);
}

template <class Kernel>
__global__ void __launch_bounds__(gpu::kBlockThreads) run_each(const __grid_constant__ Kernel kernel) {
  const int64_t index = int64_t{blockIdx.x} * gpu::kBlockThreads + threadIdx.x;
  if (index < kernel.count) kernel(index);
}

template <class Kernel>
const void* entry_of() {
  if constexpr (gpu::TeamKernel<Kernel>) {
    return reinterpret_cast<const void*>(&run_team<Kernel>);
  } else {
    return reinterpret_cast<const void*>(&run_each<Kernel>);
  }
}

}  // namespace modelrun::cuda
