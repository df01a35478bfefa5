#pragma once

#include <cuda_runtime_api.h>
#include <modelrun/error.h>

#include <string>

namespace modelrun::cuda {

/// Throws an Error that says what CUDA could not do.
inline void check(cudaError_t status, const char* task) {
  if (status == cudaSuccess) return;
  // Otherwise the next check of a launch would report it again.
  cudaGetLastError();
  throw Error(std::string("CUDA could not ") + task + ": " + cudaGetErrorString(status));
}

}  // namespace modelrun::cuda
