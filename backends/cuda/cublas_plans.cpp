#include "backends/cuda/cublas_plans.h"

#include <modelrun/error.h>

#include <limits>
#include <string>

namespace modelrun::cuda {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20U;

cudaDataType_t element_type(DType dtype) {
  if (dtype == DType::Float32) return CUDA_R_32F;
  if (dtype == DType::Float64) return CUDA_R_64F;
  return dtype == DType::Float16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t compute_type(const gpu::MatmulProblem& problem) {
  if (problem.dtype == DType::Float64) return CUBLAS_COMPUTE_64F;
  return problem.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasLtEpilogue_t epilogue_of(gpu::Fusion fusion) {
  switch (fusion.function) {
    case gpu::Fusion::Function::Relu:
      return fusion.has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case gpu::Fusion::Function::GeluTanh:
      return fusion.has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default:
      return fusion.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

/// One call's descriptors. They hold the bias's address, and allocate nothing.
struct Descriptors {
  Descriptors(const gpu::MatmulProblem& problem, const void* bias) {
    const cudaDataType_t scale_type = problem.dtype == DType::Float64 ? CUDA_R_64F : CUDA_R_32F;
    check(cublasLtMatmulDescInit(&operation, compute_type(problem), scale_type), "describe a product");
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, problem.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, problem.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(problem.fusion));
    if (problem.fusion.has_bias) set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    describe(left, problem, problem.left, problem.rows, problem.depth);
    describe(right, problem, problem.right, problem.depth, problem.columns);
    describe(out, problem, problem.out, problem.rows, problem.columns);
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check(cublasLtMatmulDescSetAttribute(&operation, attribute, static_cast<const void*>(&value), sizeof(T)),
          "describe a product");
  }

  /// A layout has the sizes of the matrix as it is stored, before any transposing.
  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const gpu::MatmulProblem& problem,
                       const gpu::BlasOperand& operand, int64_t rows, int64_t columns) {
    if (operand.transposed) std::swap(rows, columns);
    check(cublasLtMatrixLayoutInit(&layout, element_type(problem.dtype), rows, columns, operand.leading),
          "describe a matrix");
    const auto batch = static_cast<int32_t>(problem.batch);
    check(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch)),
          "describe a batch");
    check(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &operand.batch_stride,
                                           sizeof(operand.batch_stride)),
          "describe a batch");
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t left{};
  cublasLtMatrixLayoutOpaque_t right{};
  cublasLtMatrixLayoutOpaque_t out{};
};

cublasLtMatmulPreferenceOpaque_t preference_for(const gpu::MatmulProblem& problem) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference), "state a preference");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)), "state a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.left.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.right.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.out.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.out.alignment);
  // The other ways to split the depth keep their partial sums in the output's type.
  if (is_half(problem.dtype)) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return preference;
}

}  // namespace

void check(cublasStatus_t status, const char* task) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(std::string("cuBLASLt could not ") + task + ": " + cublasLtGetStatusString(status));
}

gpu::Plans CublasPlan::make(cublasLtHandle_t handle, const gpu::MatmulProblem& problem, int most) {
  if (problem.batch > std::numeric_limits<int32_t>::max()) return {};
  // The heuristics read only the alignment of the bias's address.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  Descriptors described(problem, reinterpret_cast<const void*>(gpu::kLibraryAlignment));
  cublasLtMatmulPreferenceOpaque_t preference = preference_for(problem);
  std::vector<cublasLtMatmulHeuristicResult_t> choices(most);
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle, &described.operation, &described.left, &described.right, &described.out,
                                     &described.out, &preference, most, choices.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status, "choose an algorithm");
  gpu::Plans plans;
  for (int i = 0; i < found; ++i) {
    if (choices[i].state == CUBLAS_STATUS_SUCCESS) plans.push_back(std::make_shared<CublasPlan>(problem, choices[i]));
  }
  return plans;
}

void CublasPlan::run(cublasLtHandle_t handle, cudaStream_t stream, const gpu::Buffers& buffers) const {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto factor = [&](bool is_one) -> const void* {
    if (problem_.dtype == DType::Float64) return &kDoubles[is_one ? 1 : 0];
    return &kFloats[is_one ? 1 : 0];
  };
  Descriptors described(problem_, buffers.bias);
  const bool adds = problem_.fusion.has_addend;
  check(cublasLtMatmul(handle, &described.operation, factor(true), buffers.operands[0], &described.left,
                       buffers.operands[1], &described.right, factor(adds), adds ? buffers.addend : buffers.out,
                       &described.out, buffers.out, &described.out, &choice_.algo, buffers.workspace,
                       choice_.workspaceSize, stream),
        "multiply matrices");
}

}  // namespace modelrun::cuda
