#include "backends/matmul.h"

#include <mutex>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/gemm_tile.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/wide_product.h"
#include "core/context.h"

namespace modelrun::cpu {
namespace {

/// Packs itself on its second use. Packing a block at a time costs a product only about a tenth more, which is much
/// less than filling fresh memory, so a process that makes one call never copies its weights.
class LazyWeight final : public PackedWeight {
 public:
  LazyWeight(std::vector<WeightPart> parts, void (*on_copied)(const Tensor&))
      : parts_(std::move(parts)), on_copied_(on_copied) {
    for (const WeightPart& part : parts_) {
      views_.push_back(MatrixView::of(part.matrix));
      if (!part.scales.defined()) continue;
      const auto* first = part.scales.data<const float>();
      scales_.insert(scales_.end(), first, first + part.scales.numel());
    }
  }

  void multiply(Gemm product) const {
    if (!scales_.empty()) product.scales = scales_.data();
    if (state_.load(std::memory_order_acquire) != State::Packed) {
      State expected = State::Unused;
      if (state_.compare_exchange_strong(expected, State::Used)) {
        multiply_in_place(product);
        return;
      }
      pack();
    }
    gemm(product, packed_);
  }

 private:
  enum class State : uint8_t { Unused, Used, Packed };

  void multiply_in_place(Gemm product) const {
    for (const MatrixView& view : views_) {
      gemm(product, view);
      product.c += view.columns;
      for (const float** by_column : {&product.scales, &product.bias, &product.residual}) {
        if (*by_column != nullptr) *by_column += view.columns;
      }
    }
  }

  void pack() const {
    const std::lock_guard lock(packing_);
    if (state_.load() == State::Packed) return;
    packed_ = PackedMatrix(views_);
    count_event(&Counters::weights_packed);
    state_.store(State::Packed, std::memory_order_release);
    if (on_copied_ == nullptr) return;
    for (const WeightPart& part : parts_) on_copied_(part.matrix);
  }

  std::vector<WeightPart> parts_;
  void (*on_copied_)(const Tensor&);
  std::vector<MatrixView> views_;
  std::vector<float> scales_;
  mutable std::atomic<State> state_{State::Unused};
  mutable std::mutex packing_;
  mutable PackedMatrix packed_;
};

Tensor as_float(const Tensor& tensor) { return tensor.defined() ? tensor.to(DType::Float32) : tensor; }

const float* floats_or_null(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<const float*>(tensor.raw_data()) : nullptr;
}

/// Calls `multiply` with A and a Gemm for the first matrix of the batch, with everything in float32.
template <class Multiply>
void in_float32(const Tensor& a, const Epilogue& epilogue, const Tensor& out, const Multiply& multiply) {
  const Tensor left = as_float(a);
  const Tensor rows = left.strides().back() == 1 || left.sizes().back() == 1 ? left : left.contiguous();
  const Tensor bias = as_float(epilogue.bias);
  const Tensor residual = as_float(epilogue.residual);
  const Tensor result = out.dtype() == DType::Float32 ? out : empty(out.sizes());
  multiply(rows, Gemm{.rows = rows.size(-2),
                      .a = floats_or_null(rows),
                      .a_stride = rows.stride(-2),
                      .c = reinterpret_cast<float*>(result.raw_data()),
                      .c_stride = out.sizes().back(),
                      .bias = floats_or_null(bias),
                      .residual = floats_or_null(residual),
                      .residual_stride = out.sizes().back(),
                      .activation = epilogue.activation,
                      .residual_last = epilogue.residual_last});
  if (!result.is_same(out)) out.copy_(result);
}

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
  in_float32(a, epilogue, out, [&](const Tensor& left, const Gemm& first) {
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
  });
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

  Ref<PackedWeight> pack(std::vector<WeightPart> parts, void (*on_copied)(const Tensor&)) const override {
    return make_ref<LazyWeight>(std::move(parts), on_copied);
  }

  void multiply_packed(const Tensor& a, const PackedWeight& weight, const Epilogue& epilogue,
                       const Tensor& out) const override {
    in_float32(a, epilogue, out, [&](const Tensor& /*left*/, const Gemm& product) {
      static_cast<const LazyWeight&>(weight).multiply(product);
    });
    note_kernel("gemm, packed", flops(a, out));
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const CpuMatmulKernels instance;
  return instance;
}

}  // namespace modelrun::cpu
