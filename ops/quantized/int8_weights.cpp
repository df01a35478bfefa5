// What the converter's int8 option emits. Only the weights are int8: the arithmetic is in the scales' dtype.

#include "ops/quantized/int8_weights.h"

#include "backends/matmul.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"

namespace modelrun {

bool are_int8_weights(const Tensor& values, const Tensor& scales) {
  return values.dtype() == DType::Int8 && values.dim() == 2 && values.size(1) % kInt8Weights.group == 0 &&
         is_floating(scales.dtype()) && scales.device() == values.device() &&
         scales.sizes() == Shape({values.size(0), values.size(1) / kInt8Weights.group});
}

namespace {

void check_weights(const Tensor& values, const Tensor& scales) {
  MODELRUN_CHECK(are_int8_weights(values, scales),
                 "expected an int8 matrix and a float scale for each {} values of a row, but got {} {} and {} {}",
                 kInt8Weights.group, values.dtype(), values.sizes(), scales.dtype(), scales.sizes());
}

Tensor dequantized(const Tensor& values, const Tensor& scales) {
  Shape grouped = scales.sizes();
  grouped.push_back(kInt8Weights.group);
  return op<"aten::mul.Tensor">(values.reshape(grouped), scales.unsqueeze(-1)).reshape(values.sizes());
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op(
      "modelrun::int8_linear(Tensor input, Tensor values, Tensor scales, Tensor? bias=None) -> Tensor",
      [](const Tensor& input, const Tensor& values, const Tensor& scales, const std::optional<Tensor>& bias) {
        check_weights(values, scales);
        return op<"aten::linear">(input, dequantized(values, scales), bias);
      },
      kAnyDevice);
  register_op(
      "modelrun::int8_embedding(Tensor indices, Tensor values, Tensor scales) -> Tensor",
      [](const Tensor& indices, const Tensor& values, const Tensor& scales) {
        check_weights(values, scales);
        return dequantized(op<"aten::embedding">(values, indices), op<"aten::embedding">(scales, indices));
      },
      kAnyDevice);
}

}  // namespace modelrun
