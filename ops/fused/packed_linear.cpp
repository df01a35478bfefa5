#include "ops/fused/packed_linear.h"

#include "backends/backend.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/fused/activated.h"
#include "ops/linalg/matmul.h"

namespace modelrun {
namespace {

/// Adds any residual, and then the activation if that comes after it.
Tensor add_residual(Tensor result, const LinearLayer& layer, const Value& residual) {
  if (layer.residual_first) {
    result = op<"aten::add.Tensor">(residual, result);
  } else if (!residual.is_none()) {
    result = layer.adds_in_place ? op<"aten::add_.Tensor">(result, residual) : op<"aten::add.Tensor">(result, residual);
  }
  return layer.residual_last ? result : activated(result, layer.activation);
}

/// The operators that were fused, one by one.
Tensor unfused(const Tensor& input, const LinearLayer& layer, const Value& sizes, const Value& residual) {
  MODELRUN_CHECK(!layer.needs_matrix || input.dim() == 2, "mat1 must be a matrix, got {}-D tensor", input.dim());
  Tensor result = layer.scales.defined() ? op<"modelrun::int8_linear">(input, layer.weight, layer.scales, layer.bias)
                                         : op<"aten::linear">(input, layer.weight, layer.bias);
  if (!sizes.is_none()) result = result.reshape(sizes.to_shape());
  if (layer.residual_last) result = activated(result, layer.activation);
  return add_residual(result, layer, residual);
}

bool takes(const LinearLayer& layer, const Tensor& input) {
  return sums_in_float32(input.dtype()) && product_dtype(input.dtype(), layer.dtype()) == input.dtype() &&
         (layer.needs_matrix ? input.dim() == 2 : input.dim() > 0) && input.numel() > 0 &&
         input.sizes().back() == layer.weight.sizes()[1] && input.device() == layer.weight.device();
}

Shape output_sizes(const LinearLayer& layer, const Tensor& input) {
  Shape sizes = input.sizes();
  sizes.back() = layer.weight.sizes()[0];
  return sizes;
}

PackedProduct product_of(const LinearLayer& layer, const Tensor& input, const Shape& sizes) {
  return {.weight = layer.packed.get(),
          .epilogue = {.bias = layer.bias.defined() ? layer.bias.to(input.dtype()) : Tensor(),
                       .activation = layer.activation,
                       .residual_last = layer.residual_last},
          .out = empty(sizes, input.dtype(), input.device())};
}

void multiply(const Tensor& input, std::span<const PackedProduct> products) {
  backend_for(input.device()).matmul().multiply_packed(input.is_contiguous() ? input : as_rows(input), products);
}

Tensor packed_linear(const Tensor& input, const Value& opaque_layer, const Value& viewed_as, const Value& residual) {
  const LinearLayer& layer = opaque_layer.to_opaque<LinearLayer>();
  if (!takes(layer, input)) return unfused(input, layer, viewed_as, residual);
  Shape sizes = output_sizes(layer, input);
  if (!viewed_as.is_none()) sizes = infer_sizes(viewed_as.to_shape(), sizes.product());
  PackedProduct product = product_of(layer, input, sizes);

  const auto fits = [&](const Tensor& addend) {
    return addend.dtype() == input.dtype() && addend.device() == input.device() && addend.sizes() == sizes &&
           addend.is_contiguous();
  };
  if (residual.is_none() || (residual.is_tensor() && fits(residual.to_tensor()))) {
    if (!residual.is_none()) product.epilogue.residual = residual.to_tensor();
    multiply(input, {&product, 1});
    return std::move(product.out);
  }
  if (!layer.residual_last) product.epilogue.activation = {};
  multiply(input, {&product, 1});
  return add_residual(product.out, layer, residual);
}

/// (input, layers...) -> (outputs...)
void sibling_linears(Call call) {
  const Tensor input = call[0].to_tensor();
  const size_t count = call.result_count();
  std::array<const LinearLayer*, kMostSiblingProducts> layers{};
  bool all_take = true;
  for (size_t i = 0; i < count; ++i) {
    layers[i] = &call[i + 1].to_opaque<LinearLayer>();
    all_take = all_take && takes(*layers[i], input);
  }
  std::array<PackedProduct, kMostSiblingProducts> products;
  for (size_t i = 0; i < count; ++i) {
    if (all_take) {
      products[i] = product_of(*layers[i], input, output_sizes(*layers[i], input));
    } else {
      products[i].out = unfused(input, *layers[i], Value(), Value());
    }
  }
  if (all_take) multiply(input, std::span(products).first(count));
  for (size_t i = 0; i < count; ++i) call.result(i) = std::move(products[i].out);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  // What the passes emit. `sizes` is a view of the product, which comes before the residual and the activation.
  register_op(
      "modelrun::packed_linear(Tensor input, Any layer, int[]? sizes, Tensor? residual) -> Tensor",
      [](Call call) { call.result() = packed_linear(call[0].to_tensor(), call[1], call[2], call[3]); }, kAnyDevice);
  register_op("modelrun::packed_linear.two(Tensor input, Any first, Any second) -> (Tensor, Tensor)", sibling_linears,
              kAnyDevice);
  register_op(
      "modelrun::packed_linear.three(Tensor input, Any first, Any second, Any third) -> (Tensor, Tensor, Tensor)",
      sibling_linears, kAnyDevice);
}

}  // namespace modelrun
