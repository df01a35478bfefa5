#pragma once

#include <modelrun/tensor.h>

#include <deque>

#include "backends/backend.h"

namespace modelrun::gpu {

/// Runs one kernel on the CPU, for what no GPU kernel takes, such as complex arithmetic:
///     ThroughCpu trip;
///     trip.kernels().elementwise().copy(trip.read(source), trip.written(out));
///     trip.finish();
class ThroughCpu {
 public:
  ThroughCpu();

  static const Backend& kernels() { return backend_for(Device()); }
  /// The same view of a copy of the whole storage, which lives as long as this object.
  const Tensor& read(const Tensor& tensor);
  /// Like read(), for the one tensor that finish() copies back.
  const Tensor& written(const Tensor& tensor);
  void finish();

 private:
  std::deque<Tensor> copies_;
  Tensor target_;
  Tensor result_;
};

/// note_kernel(), which does not hide an earlier trip of the same operator from the profile.
void note_gpu_kernel(std::string_view name, double flops = 0);

}  // namespace modelrun::gpu
