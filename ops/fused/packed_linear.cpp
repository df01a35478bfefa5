#include "ops/fused/packed_linear.h"

#include "backends/backend.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/linalg/matmul.h"

namespace modelrun {
namespace {

bool takes(const LinearLayer& layer, const Tensor& input) {
  return sums_in_float32(input.dtype()) && product_dtype(input.dtype(), layer.weight.dtype()) == input.dtype() &&
         (layer.needs_matrix ? input.dim() == 2 : input.dim() > 0) && input.numel() > 0 &&
         input.sizes().back() == layer.weight.sizes()[1] && input.device() == layer.weight.device();
}

Shape output_sizes(const LinearLayer& layer, const Tensor& input) {
  Shape sizes = input.sizes();
  sizes.back() = layer.weight.sizes()[0];
  return sizes;
}

PackedProduct product_of(const LinearLayer& layer, const Tensor& input, const Shape& sizes, Tensor residual = {}) {
  PackedProduct product{layer.packed(), layer.epilogue_with(std::move(residual)),
                        empty(sizes, input.dtype(), input.device())};
  if (product.epilogue.bias.defined()) product.epilogue.bias = product.epilogue.bias.to(input.dtype());
  return product;
}

void multiply(const Tensor& input, std::span<const PackedProduct> products) {
  backend_for(input.device()).matmul().multiply_packed(input.is_contiguous() ? input : as_rows(input), products);
}

/// (input, layer, sizes, residual)
Value packed_linear(Call call) {
  const Tensor& input = call[0].to_tensor();
  const LinearLayer& layer = call[1].to_opaque<LinearLayer>();
  if (!takes(layer, input)) return layer.fallback.run(call);
  Shape sizes = output_sizes(layer, input);
  if (!call[2].is_none()) sizes = infer_sizes(call[2].to_shape(), sizes.product());
  const bool fits = is_like(call[3], input) && call[3].to_tensor().sizes() == sizes &&
                    (layer.takes_any_residual || call[3].to_tensor().is_contiguous());
  PackedProduct product = product_of(layer, input, sizes, fits ? call[3].to_tensor().contiguous() : Tensor());
  multiply(input, {&product, 1});
  return layer.complete(call, product.epilogue, std::move(product.out));
}

void run_joined(Call call, const Tensor& input, std::span<const LinearLayer* const> layers) {
  const LinearLayer& first = *layers[0];
  Shape sizes = input.sizes();
  sizes.back() = 0;
  for (const LinearLayer* layer : layers) sizes.back() += layer->weight.size(0);
  const auto pack = [&](bool is_reused) {
    TensorList weights;
    for (const LinearLayer* layer : layers) weights.push_back(layer->weight.values);
    const Tensor joined = op<"aten::cat">(weights);
    return backend_for(input.device()).matmul().pack({joined.transpose(0, 1), {joined.dtype()}}, is_reused);
  };
  const PackedProduct product{first.joined_cache->get<PackedWeight>(pack),
                              {.bias = first.joined_bias.defined() ? first.joined_bias.to(input.dtype()) : Tensor()},
                              empty(sizes, input.dtype(), input.device())};
  multiply(input, {&product, 1});
  int64_t start = 0;
  for (size_t i = 0; i < layers.size(); start += layers[i++]->weight.size(0))
    call.result(i) = product.out.narrow(-1, start, layers[i]->weight.size(0));
}

/// (input, layers...) -> (outputs...)
void sibling_linears(Call call) {
  const Tensor input = call[0].to_tensor();
  const size_t count = call.result_count();
  std::array<const LinearLayer*, kMaxSiblingProducts> layers{};
  bool all_take = true;
  for (size_t i = 0; i < count; ++i) {
    layers[i] = &call[i + 1].to_opaque<LinearLayer>();
    all_take = all_take && takes(*layers[i], input);
  }
  if (all_take && layers[0]->joined_cache &&
      backend_for(input.device()).matmul().prefers_joined_layers(input.numel() / input.size(-1))) {
    return run_joined(call, input, std::span(layers).first(count));
  }
  std::array<PackedProduct, kMaxSiblingProducts> products;
  for (size_t i = 0; i < count; ++i) {
    if (all_take) {
      products[i] = product_of(*layers[i], input, output_sizes(*layers[i], input));
    } else {
      products[i].out = layers[i]->fallback.run(layers[i]->fallback.registers_for(call, 1)).to_tensor();
    }
  }
  if (all_take) multiply(input, std::span(products).first(count));
  for (size_t i = 0; i < count; ++i) call.result(i) = std::move(products[i].out);
}

}  // namespace

Ref<PackedWeight> LinearLayer::packed() const {
  return cache->get<PackedWeight>([&](bool is_reused) {
    const MatmulKernels& kernels = backend_for(weight.device()).matmul();
    if (!weight.format.is_quantized() || !kernels.takes(weight.format)) {
      const Rounding rounding = weight.rounding == Rounding::Bytes ? Rounding::Fine : weight.rounding;
      return kernels.pack({weight.floats().transpose(0, 1), {weight.dtype()}, {}, rounding}, is_reused);
    }
    const Tensor scales = weight.scales.expand({weight.size(0), weight.scales.size(1)});
    return kernels.pack(
        {weight.unpacked_values().transpose(0, 1), weight.format, scales.transpose(0, 1), weight.rounding}, is_reused);
  });
}

MODELRUN_BUILTIN_OPERATORS() {
  // What the passes emit. `sizes` is a view of the product, which comes before the residual and the activation.
  register_op(
      "modelrun::packed_linear(Tensor input, Any layer, int[]? sizes, Tensor? residual) -> Tensor",
      [](Call call) { call.result() = packed_linear(call); }, kAnyDevice);
  register_op("modelrun::packed_linear.two(Tensor input, Any first, Any second) -> (Tensor, Tensor)", sibling_linears,
              kAnyDevice);
  register_op(
      "modelrun::packed_linear.three(Tensor input, Any first, Any second, Any third) -> (Tensor, Tensor, Tensor)",
      sibling_linears, kAnyDevice);
}

}  // namespace modelrun
