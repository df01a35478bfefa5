#include "backends/matmul.h"

#include <array>
#include <mutex>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/gemm/gemm_tile.h"
#include "backends/cpu/gemm/wide_product.h"
#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"

namespace modelrun::cpu {
namespace {

const float* floats_or_null(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<const float*>(tensor.raw_data()) : nullptr;
}

/// A large weight is packed on its second use. Packing a block at a time costs a product about a tenth more, which is
/// much less than filling fresh memory, so a process that makes one call never copies its weights.
class LazyWeight final : public PackedWeight {
 public:
  LazyWeight(const Tensor& matrix, const Tensor& scales, std::function<void()> on_copied)
      : matrix_(matrix), on_copied_(std::move(on_copied)) {
    if (scales.defined()) scales_.emplace(MatrixView::of(scales.to(DType::Float32)));
    // Views of one small weight could otherwise make copies without a bound.
    charge_memory(matrix.nbytes());
    constexpr size_t kLeastBytesToDefer = size_t{128} << 10U;
    if (matrix.nbytes() < kLeastBytesToDefer) pack();
  }

  int64_t columns() const { return matrix_.sizes()[1]; }

  GemmJob job(const Gemm& product) const {
    if (!is_packed_ && was_used_.exchange(true)) pack();
    GemmJob job = is_packed_ ? GemmJob(product, packed_) : GemmJob(product, MatrixView::of(matrix_));
    if (scales_) job.scales = &*scales_;
    return job;
  }

 private:
  void pack() const {
    const std::lock_guard lock(packing_);
    if (is_packed_) return;
    // The copy was charged to the method's preparation, and not to the call that happens to make it.
    refund_memory(matrix_.nbytes());
    packed_ = PackedMatrix(MatrixView::of(matrix_));
    count_event(&Counters::weights_packed);
    is_packed_ = true;
    if (on_copied_) on_copied_();
  }

  Tensor matrix_;
  std::optional<PackedMatrix> scales_;
  std::function<void()> on_copied_;
  mutable std::atomic<bool> was_used_ = false;
  mutable std::atomic<bool> is_packed_ = false;
  mutable std::mutex packing_;
  mutable PackedMatrix packed_;
};

/// Float32 with stride 1 along the rows.
Tensor as_left_operand(const Tensor& a) {
  Tensor left = a.to(DType::Float32);
  return left.strides().back() == 1 || left.sizes().back() == 1 ? left : left.contiguous();
}

/// A product's epilogue and output in float32.
class FloatOutput {
 public:
  /// Sets the fields of `product` that describe them.
  void attach(const Epilogue& epilogue, const Tensor& out, int64_t columns, Gemm& product) {
    product.c = reinterpret_cast<float*>(out.raw_data());
    product.c_stride = product.residual_stride = columns;
    product.bias = widened(epilogue.bias, bias_);
    product.residual = widened(epilogue.residual, residual_);
    product.activation = epilogue.activation;
    product.residual_last = epilogue.residual_last;
    if (out.dtype() == DType::Float32) return;
    result_ = empty(out.sizes());
    product.c = result_.data<float>();
  }

  void finish(const Tensor& out) const {
    if (result_.defined()) out.copy_(result_);
  }

 private:
  static const float* widened(const Tensor& tensor, Tensor& copy) {
    if (!tensor.defined() || tensor.dtype() == DType::Float32) return floats_or_null(tensor);
    copy = tensor.to(DType::Float32);
    return floats_or_null(copy);
  }

  Tensor bias_;
  Tensor residual_;
  Tensor result_;
};

/// Where matrix number `index` of a batch starts, in elements.
int64_t matrix_offset(const Tensor& batch, int64_t index) {
  int64_t offset = 0;
  for (int64_t dim = batch.dim() - 3; dim >= 0; --dim) {
    offset += index % batch.sizes()[dim] * batch.strides()[dim];
    index /= batch.sizes()[dim];
  }
  return offset;
}

/// Calls multiply(index, matrix of B) for each matrix of a batch, a thread to a matrix if they divide evenly enough.
void for_each_matrix(const Tensor& b, const Tensor& out, FunctionRef<void(int64_t, const MatrixView&)> multiply) {
  const MatrixView first = MatrixView::of(b);
  const int64_t size = out.size(-2) * out.size(-1);
  const int64_t count = out.numel() / size;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      MatrixView matrix = first;
      matrix.data = b.raw_data() + matrix_offset(b, index) * b.element_size();
      multiply(index, matrix);
    }
  };
  const int threads = thread_count();
  if (count % threads == 0 || count >= 4 * threads) {
    constexpr int64_t kProductsPerElementTouched = 16;
    parallel_for(count, grain_for(size * first.depth / kProductsPerElementTouched + size), run);
  } else {
    run(0, count);
  }
}

/// A product with one column would leave all but one lane of a tile idle.
void multiply_by_vector(const Gemm& product, const float* vector, int64_t depth) {
  const auto dot = gemm_kernels().dot;
  parallel_for(product.rows, grain_for(depth), [&](int64_t begin, int64_t end) {
    const float bias = product.bias ? *product.bias : 0;
    for (int64_t row = begin; row < end; ++row) {
      product.c[row] = dot(product.a + row * product.a_stride, vector, depth) + bias;
    }
  });
}

void multiply_floats(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) {
  const bool by_vector = b.size(-1) == 1 && b.stride(-2) == 1 && b.dtype() == DType::Float32 && !epilogue.activation &&
                         !epilogue.residual.defined();
  const Tensor left = as_left_operand(a);
  Gemm first{.rows = left.size(-2), .a = floats_or_null(left), .a_stride = left.stride(-2)};
  FloatOutput output;
  output.attach(epilogue, out, out.size(-1), first);
  for_each_matrix(b, out, [&](int64_t index, const MatrixView& right) {
    Gemm product = first;
    product.a += matrix_offset(left, index);
    product.c += index * first.rows * first.c_stride;
    if (product.residual != nullptr) product.residual += index * first.rows * first.c_stride;
    if (by_vector) {
      multiply_by_vector(product, static_cast<const float*>(right.data), right.depth);
    } else {
      gemm(product, right);
    }
  });
  output.finish(out);
}

/// Narrower integers wrap to the same result when they are summed in 64 bits.
void multiply_widened(const Tensor& a, const Tensor& b, const Tensor& out) {
  const DType dtype = is_integral(out.dtype()) ? DType::Int64 : promote_types(out.dtype(), DType::Float64);
  const Tensor left = a.to(dtype).contiguous();
  const Tensor result = out.dtype() == dtype ? out : empty(out.sizes(), dtype);
  const int64_t rows = out.size(-2);
  for_each_matrix(b.to(dtype), result, [&](int64_t index, const MatrixView& right) {
    multiply_wide(left.raw_data() + index * rows * right.depth * left.element_size(), rows, right,
                  result.raw_data() + index * rows * right.columns * result.element_size());
  });
  if (!result.is_same(out)) out.copy_(result);
}

double flops(const Tensor& a, const Tensor& out) {
  return 2.0 * static_cast<double>(out.numel()) * static_cast<double>(a.sizes().back());
}

class CpuMatmulKernels final : public MatmulKernels {
 public:
  void multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) const override {
    if (out.dtype() == DType::Float32 || is_half(out.dtype())) {
      multiply_floats(a, b, epilogue, out);
      note_kernel("gemm", flops(a, out));
    } else {
      multiply_widened(a, b, out);
      note_kernel("gemm, 64-bit", flops(a, out));
    }
  }

  Ref<PackedWeight> pack(const Tensor& matrix, const Tensor& scales, std::function<void()> on_copied) const override {
    return make_ref<LazyWeight>(matrix, scales, std::move(on_copied));
  }

  void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const override {
    const Tensor left = as_left_operand(a);
    const int64_t depth = left.sizes().back();
    Gemm product{.rows = left.numel() / depth,
                 .a = floats_or_null(left),
                 .a_stride = left.dim() == 2 ? left.strides()[0] : depth};
    std::array<FloatOutput, kMostSiblingProducts> outputs;
    std::array<GemmJob, kMostSiblingProducts> jobs;
    for (size_t i = 0; i < products.size(); ++i) {
      const auto& weight = static_cast<const LazyWeight&>(*products[i].weight);
      outputs[i].attach(products[i].epilogue, products[i].out, weight.columns(), product);
      jobs[i] = weight.job(product);
    }
    gemm(std::span(jobs).first(products.size()));
    for (size_t i = 0; i < products.size(); ++i) {
      outputs[i].finish(products[i].out);
      note_kernel(jobs[i].packed ? "gemm, packed" : "gemm", flops(a, products[i].out));
    }
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const CpuMatmulKernels instance;
  return instance;
}

}  // namespace modelrun::cpu
