#include "backends/cuda/entries.cuh"
#include "backends/cuda/kernels.h"

namespace modelrun::cuda {
namespace {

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
