#include "backends/matmul.h"

#include "backends/elementwise.h"
#include "backends/gpu/blas_layout.h"
#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/few_rows.h"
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

/// A weight as it was given, which cuBLASLt reads in either order. A quantized one stays so.
struct Matrix final : PackedWeight {
  Matrix(Tensor of_values, Tensor of_scales) : values(std::move(of_values)), scales(std::move(of_scales)) {}

  /// [k, n].
  Tensor floats(DType dtype) const {
    if (!scales.defined()) return values.to(dtype);
    const Shape grouped{scales.size(0), scales.size(1), values.size(0) / scales.size(1)};
    const Tensor groups = values.transpose(0, 1).reshape(grouped);
    const Tensor factors = scales.unsqueeze(2);
    const Tensor expanded = empty(grouped, dtype, values.device());
    elementwise_kernels().evaluate(std::array{Step{Math::Multiply}}, DType::Float32,
                                   std::array{Operand(groups), Operand(factors)}, expanded);
    return expanded.reshape({values.size(1), values.size(0)}).transpose(0, 1);
  }

  /// [k, n].
  const Tensor values;
  /// Undefined for floats. Otherwise [n, groups] and contiguous, as is the transpose of the values.
  const Tensor scales;
};

const Matrix& matrix_of(const PackedProduct& product) { return static_cast<const Matrix&>(*product.weight); }

/// A single layer of floats is left to cuBLASLt.
bool suits_few_rows(const Tensor& rows, std::span<const PackedProduct> products) {
  const auto lies_by_output = [](const PackedProduct& product) {
    return matrix_of(product).values.transpose(0, 1).is_contiguous();
  };
  return rows.size(0) <= MultiplyFewRows::kMaxRows && rows.size(1) <= INT32_MAX &&
         (products.size() > 1 || matrix_of(products[0]).scales.defined()) &&
         std::ranges::all_of(products, lies_by_output);
}

void multiply_few_rows(Stream& stream, const Tensor& rows, std::span<const PackedProduct> products) {
  static_assert(kMaxSiblingProducts <= MultiplyFewRows::kMaxLayers);
  MultiplyFewRows kernel{.input = stream.array(rows),
                         .rows = static_cast<int>(rows.size(0)),
                         .depth = static_cast<uint32_t>(rows.size(1))};
  int64_t teams = 0;
  double flops = 0;
  for (const PackedProduct& product : products) {
    const Matrix& matrix = matrix_of(product);
    const int64_t columns = matrix.values.size(1);
    const int64_t groups = matrix.scales.defined() ? matrix.scales.size(1) : 1;
    kernel.layers[kernel.layer_count++] = {stream.array(matrix.values), stream.array(matrix.scales),
                                           static_cast<uint32_t>(rows.size(1) / groups), teams,
                                           epilogue_output(stream, product.epilogue, product.out, columns)};
    teams += divide_up(columns, MultiplyFewRows::kColumns);
    flops += 2 * static_cast<double>(rows.numel()) * static_cast<double>(columns);
  }
  stream.launch(kernel, {teams, MultiplyFewRows::kMaxLanes});
  note_gpu_kernel("few rows", flops);
}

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

  /// The formats with groups are those of decoders, which mostly have few rows.
  bool takes(WeightFormat format) const override {
    return format.group > 0 && format.group % kQuad == 0 && !format.is_rotated;
  }

  bool prefers_joined_layers(int64_t rows) const override { return rows > MultiplyFewRows::kMaxRows; }

  Ref<PackedWeight> pack(const WeightMatrix& weight, bool /*is_reused*/) const override {
    Ref<PackedWeight> packed;
    with_stream(weight.values.device(), [&](Stream& stream) {
      packed = weight.format.is_quantized()
                   ? make_ref<Matrix>(aligned_for_library(weight.values.transpose(0, 1).contiguous()).transpose(0, 1),
                                      weight.scales.transpose(0, 1).contiguous())
                   : make_ref<Matrix>(readable_batch(weight.values).squeeze(0), Tensor());
      // Other threads will use it on their own streams.
      stream.finish();
    });
    return packed;
  }

  void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const override {
    const Tensor rows = a.reshape({-1, a.size(-1)});
    if (suits_few_rows(rows, products)) {
      return with_stream(a.device(), [&](Stream& stream) { multiply_few_rows(stream, rows.contiguous(), products); });
    }
    for (const PackedProduct& product : products) {
      const Tensor weight = matrix_of(product).floats(a.dtype());
      const Shape sizes{rows.size(0), weight.size(1)};
      Epilogue epilogue = product.epilogue;
      if (epilogue.residual.defined()) epilogue.residual = epilogue.residual.reshape(sizes);
      multiply(rows, weight, epilogue, product.out.reshape(sizes));
    }
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const GpuMatmul instance;
  return instance;
}

}  // namespace modelrun::gpu
