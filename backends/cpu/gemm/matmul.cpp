#include "backends/matmul.h"

#include <array>

#include "backends/cpu/convolution/float_convolution.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/special_products.h"
#include "backends/cpu/gemm/wide_product.h"
#include "backends/cpu/threading/parallel.h"
#include "core/dispatch/context.h"

namespace modelrun::cpu {
namespace {

struct CpuWeight final : PackedWeight {
  explicit CpuWeight(GemmWeight of_matrix) : matrix(std::move(of_matrix)) {}
  explicit CpuWeight(Ref<PreparedConvolution> of_layer) : pointwise(std::move(of_layer)) {}

  const GemmWeight matrix;
  /// If not null, the layer runs as this convolution, with a pixel for each row.
  const Ref<PreparedConvolution> pointwise;
};

void multiply_as_convolution(const Tensor& a, const PreparedConvolution& pointwise, const PackedProduct& product) {
  const int64_t rows = a.numel() / a.size(-1);
  const auto as_pixels = [rows](const Tensor& x) { return x.defined() ? x.reshape({1, rows, -1}).transpose(1, 2) : x; };
  Epilogue epilogue = product.epilogue;
  epilogue.residual = as_pixels(epilogue.residual);
  pointwise.run(as_pixels(a), epilogue, as_pixels(product.out));
}

/// Float32 with stride 1 along the rows.
Tensor as_left_operand(const Tensor& a) {
  Tensor left = a.to(DType::Float32);
  return left.strides().back() == 1 || left.sizes().back() == 1 ? left : left.contiguous();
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
  const auto dot = tile_kernels().dot;
  parallel_for(product.rows, grain_for(depth), [&](int64_t begin, int64_t end) {
    const float bias = product.epilogue.bias ? *product.epilogue.bias : 0;
    for (int64_t row = begin; row < end; ++row) {
      product.c[row] = dot(product.a + row * product.a_stride, vector, depth) + bias;
    }
  });
}

void multiply_floats(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) {
  const bool by_vector = b.size(-1) == 1 && b.stride(-2) == 1 && b.dtype() == DType::Float32 && !epilogue.activation &&
                         !epilogue.residual.defined();
  const Tensor left = as_left_operand(a);
  const FloatOutput output(epilogue, out);
  const int64_t size = out.size(-2) * out.size(-1);
  for_each_matrix(b, out, [&](int64_t index, const MatrixView& right) {
    const GemmWeight weight(right);
    const Gemm product{.rows = left.size(-2),
                       .a = floats_or_null(left) + matrix_offset(left, index),
                       .a_stride = left.stride(-2),
                       .b = &weight,
                       .c = output.data() + index * size,
                       .c_stride = right.columns,
                       .epilogue = advanced(output.epilogue(), index * size)};
    if (by_vector) {
      multiply_by_vector(product, static_cast<const float*>(right.data), right.depth);
    } else {
      gemm(product);
    }
  });
  output.copy_to(out);
}

/// Narrower integers wrap to the same result when they are summed in 64 bits.
void multiply_widened(const Tensor& a, const Tensor& b, const Tensor& out) {
  const DType dtype = is_integral(out.dtype()) ? DType::Int64 : DType::Float64;
  const Tensor left = a.dtype() == dtype && a.stride(-1) == 1 ? a : a.to(dtype).contiguous();
  const Tensor result = out.dtype() == dtype ? out : empty(out.sizes(), dtype);
  const int64_t rows = out.size(-2);
  dispatch<double, int64_t>(dtype, [&]<class T>() {
    for_each_matrix(b.to(dtype), result, [&](int64_t index, const MatrixView& right) {
      multiply_wide(WideProduct<T>{.rows = rows,
                                   .depth = right.depth,
                                   .columns = right.columns,
                                   .a = left.data<const T>() + matrix_offset(left, index),
                                   .a_stride = left.stride(-2),
                                   .b = static_cast<const T*>(right.data),
                                   .b_strides = {right.depth_stride, right.column_stride},
                                   .c = result.data<T>() + index * rows * right.columns,
                                   .c_stride = right.columns});
    });
  });
  if (!result.is_same(out)) out.copy_(result);
}

double flops(const Tensor& a, const Tensor& out) {
  return 2.0 * static_cast<double>(out.numel()) * static_cast<double>(a.sizes().back());
}

class CpuMatmulKernels final : public MatmulKernels {
 public:
  void multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) const override {
    const bool is_plain = !epilogue.bias.defined() && !epilogue.residual.defined() && !epilogue.activation;
    // A matrix that lies by columns would be copied, and times a vector it can be the right operand instead.
    if (b.size(-1) == 1 && a.size(-2) > 1 && a.stride(-1) > 1 && a.stride(-2) == 1 && !epilogue.bias.defined()) {
      Shape row = out.sizes();
      std::swap(row[row.size() - 2], row.back());
      return multiply(b.transpose(-2, -1), a.transpose(-2, -1),
                      epilogue.map([&](const Tensor& x) { return x.defined() ? x.reshape(row) : x; }),
                      out.reshape(row));
    }
    if (is_plain && multiply_if_tiny(a, b, out)) {
      note_kernel("tiny products", flops(a, out));
    } else if (is_complex(out.dtype())) {
      multiply_complex(a, b, out);
    } else if (out.dtype() == DType::Float32 || is_half(out.dtype())) {
      multiply_floats(a, b, epilogue, out);
      note_kernel("gemm", flops(a, out));
    } else {
      multiply_widened(a, b, out);
      note_kernel("gemm, 64-bit", flops(a, out));
    }
  }

  bool takes(WeightFormat format) const override { return format.group > 0 || IntegerWeight::takes(format); }

  Ref<PackedWeight> pack(const WeightMatrix& weight, bool is_reused) const override {
    const Tensor& values = weight.values;
    if (!weight.format.is_quantized() &&
        convolution::prefers_bfloat16(weight.rounding, values.size(0), values.size(1))) {
      const convolution::Filter filter(values.transpose(0, 1).unsqueeze(2), {}, {{1}, {0}, {0}, {1}});
      return make_ref<CpuWeight>(convolution::make_bfloat16_convolution(filter));
    }
    return make_ref<CpuWeight>(GemmWeight(weight, is_reused));
  }

  void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const override {
    const auto pointwise = [](const PackedProduct& product) {
      return static_cast<const CpuWeight&>(*product.weight).pointwise.get();
    };
    if (std::ranges::any_of(products, pointwise)) {
      for (const PackedProduct& product : products)
        pointwise(product) ? multiply_as_convolution(a, *pointwise(product), product)
                           : multiply_packed(a, {&product, 1});
      return;
    }
    const Tensor left = as_left_operand(a);
    const int64_t depth = left.sizes().back();
    std::array<FloatOutput, kMaxSiblingProducts> outputs;
    std::array<Gemm, kMaxSiblingProducts> parts;
    for (size_t i = 0; i < products.size(); ++i) {
      const GemmWeight& weight = static_cast<const CpuWeight&>(*products[i].weight).matrix;
      outputs[i] = FloatOutput(products[i].epilogue, products[i].out);
      parts[i] = {.rows = left.numel() / depth,
                  .a = floats_or_null(left),
                  .a_stride = left.dim() == 2 ? left.strides()[0] : depth,
                  .b = &weight,
                  .c = outputs[i].data(),
                  .c_stride = weight.matrix.columns,
                  .epilogue = outputs[i].epilogue()};
      const std::string_view as_floats = weight.is_packed ? "gemm, packed" : "gemm";
      note_kernel(weight.integers ? (weight.integers->takes_bytes() ? "gemm, int8" : "gemm, int16") : as_floats,
                  flops(a, products[i].out));
    }
    gemm(std::span(parts).first(products.size()));
    for (size_t i = 0; i < products.size(); ++i) outputs[i].copy_to(products[i].out);
  }
};

}  // namespace

const MatmulKernels& matmul_kernels() {
  static const CpuMatmulKernels instance;
  return instance;
}

}  // namespace modelrun::cpu
