#pragma once

#include <cublasLt.h>

#include "backends/gpu/driver.h"

namespace modelrun::cuda {

void check(cublasStatus_t status, const char* task);

class CublasPlan final : public gpu::Plan {
 public:
  /// The first algorithms that cuBLASLt's heuristics offer.
  static gpu::Plans make(cublasLtHandle_t handle, const gpu::MatmulProblem& problem, int most);

  CublasPlan(const gpu::MatmulProblem& problem, const cublasLtMatmulHeuristicResult_t& choice)
      : problem_(problem), choice_(choice) {}

  size_t workspace_bytes() const override { return choice_.workspaceSize; }
  void run(cublasLtHandle_t handle, cudaStream_t stream, const gpu::Buffers& buffers) const;

 private:
  gpu::MatmulProblem problem_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace modelrun::cuda
