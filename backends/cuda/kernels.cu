// Runs the bodies in backends/gpu/kernels/ as CUDA kernels.

#include "backends/cuda/kernels.h"
#include "backends/gpu/kernels/all.h"

namespace modelrun::cuda {
namespace {

constexpr unsigned kWarp = 32;

/// A block of threads as the team that kernels/elements.h describes.
template <class Shared>
class Block {
 public:
  template <class T>
  struct Private {
    T value;
    MODELRUN_DEVICE T& operator[](int /*lane*/) { return value; }
  };

  MODELRUN_DEVICE explicit Block(Shared& shared) : shared_(shared) {}

  MODELRUN_DEVICE int64_t index() const { return blockIdx.x; }
  MODELRUN_DEVICE int size() const { return static_cast<int>(blockDim.x); }
  MODELRUN_DEVICE Shared& shared() const { return shared_; }

  template <class Work>
  MODELRUN_DEVICE void each(const Work& work) const {
    work(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  template <class Work, class Combine>
  MODELRUN_DEVICE auto reduce(const Work& work, Combine combine) const {
    auto value = work(static_cast<int>(threadIdx.x));
    __shared__ decltype(value) of_warp[kWarp];
#pragma unroll
    for (unsigned distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(~0U, value, distance));
    }
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
  }

 private:
  Shared& shared_;
};

// __grid_constant__ lets a body index its parameters where they are, and not in a copy for each thread.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxLanes) run_team(const __grid_constant__ Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  Block<typename Kernel::Shared> block(shared);
  kernel.run(block);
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

template <class... Kernels>
const void* entry_at(size_t place, gpu::KernelList<Kernels...> /*list*/) {
  static const void* const kEntries[] = {entry_of<Kernels>()...};
  return kEntries[place];
}

}  // namespace

cudaError_t launch(cudaStream_t stream, size_t kernel, gpu::Grid grid, const void* parameters) {
  void* arguments[] = {const_cast<void*>(parameters)};
  return cudaLaunchKernel(entry_at(kernel, gpu::AllKernels()), dim3(static_cast<unsigned>(grid.blocks)),
                          dim3(static_cast<unsigned>(grid.threads)), arguments, 0, stream);
}

}  // namespace modelrun::cuda
