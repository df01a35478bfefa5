#pragma once

#include <cuda_runtime_api.h>

#include "backends/gpu/driver.h"

/// What nvcc compiles. Each does what the gpu::Queue method of its name says.
namespace modelrun::cuda {

cudaError_t launch(cudaStream_t stream, size_t kernel, gpu::Grid grid, const void* parameters);
cudaError_t sort(cudaStream_t stream, const gpu::SortTask& task, void* workspace, size_t& workspace_bytes);

}  // namespace modelrun::cuda
