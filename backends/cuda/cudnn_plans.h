#pragma once

#include <cudnn.h>

#include <string>

#include "backends/gpu/driver.h"

namespace modelrun::cuda {

/// The GPU that a plan is for.
struct CudnnTarget {
  /// Null to plan for `description`, which needs no GPU.
  cudnnHandle_t handle = nullptr;
  /// cuDNN's JSON form of a device's properties.
  std::string description;
  /// 90 for compute capability 9.0.
  int architecture = 0;
};

class CudnnPlan : public gpu::Plan {
 public:
  /// On the handle's stream.
  virtual void run(cudnnHandle_t handle, const gpu::Buffers& buffers) const = 0;
  virtual std::string engine_name() const = 0;
};

/// The first engines that cuDNN's heuristics offer and that keep the precision asked for, as CudnnPlans. If there is
/// none, `refusal` receives cuDNN's reason.
gpu::Plans plan_convolution(const CudnnTarget& target, const gpu::ConvolutionProblem& problem, int most,
                            std::string* refusal = nullptr);
/// One at most, since each is compiled.
gpu::Plans plan_attention(const CudnnTarget& target, const gpu::AttentionProblem& problem,
                          std::string* refusal = nullptr);

}  // namespace modelrun::cuda
