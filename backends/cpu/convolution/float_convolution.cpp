#include "backends/cpu/convolution/float_convolution.h"

#include <algorithm>

#include "backends/cpu/elementwise/tile.h"
#include "backends/cpu/threading/parallel.h"
#include "core/tensor/layout.h"

namespace modelrun::cpu::convolution {
namespace {

/// A transposed convolution's [inputs, outputs of a group, kernel...] as [outputs, inputs of a group, kernel...].
Tensor with_outputs_first(const Tensor& weight, int64_t groups) {
  Shape sizes = weight.sizes();
  sizes[0] = weight.size(1) * groups;
  sizes[1] = weight.size(0) / groups;
  return weight.reshape({groups, sizes[1], weight.size(1), -1}).transpose(1, 2).reshape(sizes);
}

/// A dead channel's tiny scale would leave denormal weights, on which some processors run 200 times slower.
void scale_row(const float* weights, const float* factors, float* scaled, int64_t count) {
  constexpr int32_t kExponentBits = 0x7f800000;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = __builtin_bit_cast(int32_t, weights[i] * factors[i]);
    scaled[i] = __builtin_bit_cast(float, (bits & kExponentBits) == 0 ? 0 : bits);
  }
}

}  // namespace

Extent to_extent(const Shape& values, size_t first, int64_t filler) {
  Extent extent{filler, filler, filler};
  std::copy_backward(values.begin() + first, values.end(), extent.end());
  return extent;
}

Images Images::of(const Tensor& tensor) {
  const Shape& sizes = tensor.sizes();
  return {reinterpret_cast<float*>(tensor.raw_data()), sizes[0], to_extent(sizes, 2, 1), sizes[1]};
}

Filter::Filter(const Tensor& original, Tensor scale, const ConvolutionGeometry& geometry, Rounding rounding)
    : weight((geometry.transposed ? with_outputs_first(original, geometry.groups) : original)
                 .to(DType::Float32)
                 .contiguous()),
      scale(std::move(scale)),
      geometry(geometry),
      rounding(rounding) {}

Window Filter::window() const {
  return {.kernel = to_extent(weight.sizes(), 2, 1),
          .stride = to_extent(geometry.stride, 0, 1),
          .dilation = to_extent(geometry.dilation, 0, 1),
          .padding = to_extent(geometry.padding, 0, 0)};
}

void Filter::pack(int64_t first, int64_t count, int64_t width, float* packed) const {
  const int64_t inputs = weight.sizes()[1];
  const int64_t depth = weight.numel() / weight.sizes()[0];
  const int64_t taps = depth / inputs;
  const float* source = weight.data<const float>() + first * depth;
  const float* factors = floats_or_null(scale);
  constexpr int64_t kBlockFloats = 4096;
  const int64_t block = std::min(divide_up(kBlockFloats, count), depth);
  const Tensor scratch = empty({block * count});
  auto* transposed = scratch.data<float>();
  int64_t input = 0;
  int64_t tap = 0;
  for (int64_t start = 0; start < depth; start += block) {
    const int64_t length = std::min(block, depth - start);
    move_block(source + start, {.row = 1, .column = depth}, transposed, {.row = count, .column = 1}, length, count,
               sizeof(float));
    for (const float* row = transposed; row != transposed + length * count; row += count) {
      float* target = packed + (tap * inputs + input) * width;
      if (scale.defined()) {
        scale_row(row, factors + first, target, count);
      } else {
        std::copy_n(row, count, target);
      }
      std::fill(target + count, target + width, 0.0F);
      if (++tap < taps) continue;
      tap = 0;
      ++input;
    }
  }
}

void FloatConvolution::run(const Tensor& input, const Epilogue& epilogue, const Tensor& output) const {
  const FloatOutput floats(epilogue, output);
  compute(input, floats.epilogue(), Images::of(floats.tensor()));
  floats.copy_to(output);
}

Tensor channels_last_floats(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype && is_channels_last(tensor)) return tensor;
  return empty_strided(tensor.sizes(), channels_last_strides(tensor.sizes()), dtype).copy_(tensor);
}

int threads_for(int64_t multiplications) {
  constexpr int64_t kWorthAThread = 200'000;
  return static_cast<int>(std::clamp<int64_t>(multiplications / kWorthAThread, 1, thread_count()));
}

}  // namespace modelrun::cpu::convolution
