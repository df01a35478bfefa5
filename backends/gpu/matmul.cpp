#include "backends/matmul.h"

#include "backends/gpu/blas_layout.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/library.h"
#include "backends/gpu/through_cpu.h"
#include "core/dispatch/context.h"

namespace modelrun::gpu {
namespace {

Matrices matrices_of(const Tensor& batch) {
  Matrices matrices{.address = reinterpret_cast<uintptr_t>(batch.raw_data())};
  std::ranges::copy(batch.sizes(), matrices.sizes.begin());
  std::ranges::copy(batch.strides(), matrices.strides.begin());
  return matrices;
}

/// [batch, rows, columns] that BLAS can read, by a view where there is one.
Tensor readable_batch(const Tensor& operand) {
  const Tensor batch = operand.detach().reshape({-1, operand.size(-2), operand.size(-1)});
  return read_transposed(matrices_of(batch), batch.dtype()) ? batch : batch.contiguous();
}

bool multiply_in_library(Stream& stream, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
                         const Tensor& out) {
  const Tensor right = readable_batch(a);
  const Tensor left = readable_batch(b);
  MatmulProblem problem = describe_product(matrices_of(right), matrices_of(left), out.dtype());
  problem.allow_tf32 = out.dtype() == DType::Float32 && current_context().precision != Precision::Highest;
  const auto problem_with = [&](Fusion fusion) {
    problem.fusion = fusion;
    return Problem(problem);
  };
  if (!run_with_epilogue(stream, problem_with, left, right, epilogue, out, problem.rows)) return false;
  note_gpu_kernel("cuBLASLt", 2 * static_cast<double>(out.numel()) * static_cast<double>(problem.depth));
  return true;
}

/// cuBLASLt reads either order as it lies.
struct Matrix final : PackedWeight {
  explicit Matrix(Tensor of_values) : values(std::move(of_values)) {}
  const Tensor values;
};

class GpuMatmul final : public MatmulKernels {
 public:
  void multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) const override {
    with_stream(out.device(), [&](Stream& stream) {
      if (is_floating(out.dtype()) && multiply_in_library(stream, a, b, epilogue, out)) return;
      ThroughCpu trip;
      const Epilogue on_host = epilogue.map([&](const Tensor& operand) { return trip.read(operand); });
      trip.kernels().matmul().multiply(trip.read(a), trip.read(b), on_host, trip.written(out));
      trip.finish();
    });
  }

  Ref<PackedWeight> pack(const WeightMatrix& weight, bool /*is_reused*/) const override {
    return make_ref<Matrix>(readable_batch(weight.values).squeeze(0));
  }

  void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const override {
    const Tensor rows = a.reshape({-1, a.size(-1)});
    for (const PackedProduct& product : products) {
      const Tensor& weight = static_cast<const Matrix*>(product.weight.get())->values;
      const Shape sizes{rows.size(0), weight.size(1)};
      Epilogue epilogue = product.epilogue;
      if (epilogue.residual.defined()) epilogue.residual = epilogue.residual.reshape(sizes);
      multiply(rows, weight.to(a.dtype()), epilogue, product.out.reshape(sizes));
    }
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const GpuMatmul instance;
  return instance;
}

}  // namespace modelrun::gpu
