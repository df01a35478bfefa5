// CUB is slow to compile, so the backend brings every dtype to these few instantiations.

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "backends/cuda/kernels.h"

namespace modelrun::cuda {
namespace {

struct RowOf {
  int64_t row_length;
  __host__ __device__ int64_t operator()(int64_t index) const { return index / row_length; }
};

template <class T>
struct Accumulate {
  bool multiplies;
  __host__ __device__ T operator()(T a, T b) const { return multiplies ? a * b : a + b; }
};

template <class T>
cudaError_t scan_rows(cudaStream_t stream, const gpu::ScanTask& task, void* workspace, size_t& workspace_bytes) {
  const auto rows = thrust::make_transform_iterator(thrust::counting_iterator<int64_t>(0), RowOf{task.row_length});
  T* values = static_cast<T*>(task.values);
  return cub::DeviceScan::InclusiveScanByKey(workspace, workspace_bytes, rows, values, values,
                                             Accumulate<T>{task.multiplies}, task.count, ::cuda::std::equal_to<>(),
                                             stream);
}

}  // namespace

cudaError_t sort(cudaStream_t stream, const gpu::SortTask& task, void* workspace, size_t& workspace_bytes) {
  return cub::DeviceRadixSort::SortPairs(workspace, workspace_bytes, task.keys[0], task.keys[1], task.values[0],
                                         task.values[1], task.count, 0, task.key_bits, stream);
}

cudaError_t scan(cudaStream_t stream, const gpu::ScanTask& task, void* workspace, size_t& workspace_bytes) {
  // Unsigned numbers wrap as PyTorch's int64 does.
  return task.dtype == DType::Int64 ? scan_rows<uint64_t>(stream, task, workspace, workspace_bytes)
                                    : scan_rows<double>(stream, task, workspace, workspace_bytes);
}

}  // namespace modelrun::cuda
