#include "ops/support/tensor_options.h"

#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

int64_t rank_of(MemoryFormat channels_last) { return channels_last == MemoryFormat::ChannelsLast ? 4 : 5; }

bool is_channels_last_format(MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d;
}

}  // namespace

DType widen_literal(DType dtype) {
  const Context& context = current_context();
  if (!context.converted_dtype || !is_floating(*context.converted_dtype)) return dtype;
  const bool follows = dtype == DType::Float32 || dtype == DType::Complex64 || dtype == context.package_dtype;
  return follows ? promote_types(dtype, *context.converted_dtype) : dtype;
}

MemoryFormat to_memory_format(const Value& code) {
  if (code.is_none()) return MemoryFormat::Preserve;
  const int64_t number = code.to_int();
  MODELRUN_CHECK(number >= 0 && number <= static_cast<int64_t>(MemoryFormat::ChannelsLast3d),
                 "unknown memory format {}", number);
  return static_cast<MemoryFormat>(number);
}

MemoryFormat suggested_format(const Tensor& tensor) {
  const int64_t rank = tensor.dim();
  if ((rank != 4 && rank != 5) || tensor.numel() == 0 || tensor.stride(1) == 0) return MemoryFormat::Contiguous;
  Shape innermost_first{1};
  for (int64_t dim = rank - 1; dim > 1; --dim) innermost_first.push_back(dim);
  innermost_first.push_back(0);
  int64_t covered = 0;
  for (const int64_t dim : innermost_first) {
    // With only ones after the batch, the strides say nothing about the order.
    const bool is_ambiguous = dim == 0 && covered == tensor.stride(1);
    if (tensor.stride(dim) < covered || is_ambiguous) return MemoryFormat::Contiguous;
    covered = tensor.stride(dim) * tensor.size(dim);
  }
  return rank == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
}

Shape strides_for(const Shape& sizes, MemoryFormat format) {
  if (!is_channels_last_format(format)) return contiguous_strides(sizes);
  MODELRUN_CHECK(std::ssize(sizes) == rank_of(format), "required rank {} tensor to use {} format", rank_of(format),
                 format == MemoryFormat::ChannelsLast ? "channels_last" : "channels_last_3d");
  return channels_last_strides(sizes);
}

bool has_format(const Tensor& tensor, MemoryFormat format) {
  if (!is_channels_last_format(format)) return tensor.is_contiguous();
  return tensor.dim() == rank_of(format) && is_channels_last(tensor);
}

TensorOptions TensorOptions::read(Call call, size_t first) {
  const Value& dtype = call[first];
  const Value& layout = call[first + 1];
  const Value& device = call[first + 2];
  MODELRUN_CHECK(layout.is_none() || layout.to_int() == 0, "only the strided layout is supported, not layout {}",
                 layout.to_int());
  TensorOptions options;
  if (!dtype.is_none()) options.dtype = widen_literal(dtype.to_dtype());
  if (!device.is_none()) options.device = device.to_device();
  return options;
}

DType TensorOptions::dtype_or_default() const { return dtype ? *dtype : current_context().default_dtype(); }

Device TensorOptions::device_or_default() const { return device ? *device : current_context().device; }

TensorOptions TensorOptions::or_like(const Tensor& model) const {
  return {dtype.value_or(model.dtype()), device.value_or(model.device()), format};
}

TensorOptions TensorOptions::or_dtype(DType fallback) const { return {dtype.value_or(fallback), device, format}; }

Tensor TensorOptions::allocate(const Shape& sizes) const {
  if (!is_channels_last_format(format)) return empty(sizes, dtype_or_default(), device_or_default());
  return empty_strided(sizes, strides_for(sizes, format), dtype_or_default(), device_or_default());
}

Tensor TensorOptions::allocate_like(const Tensor& model) const {
  const TensorOptions all = or_like(model);
  if (format != MemoryFormat::Preserve) return all.allocate(model.sizes());
  if (all.device == model.device()) return empty_like(model, all.dtype);
  return empty_strided(model.sizes(), dense_strides_like(model.sizes(), model.strides()), *all.dtype, *all.device);
}

Tensor copy_as(const Tensor& tensor, const TensorOptions& options) {
  return options.allocate_like(tensor).copy_(tensor);
}

void register_factory(std::string_view opening, Factory factory, const FactoryTraits& traits) {
  const bool has_format = traits.has_memory_format;
  const auto kernel = [factory, has_format](Call call) {
    constexpr size_t kOptionCount = 4;
    const size_t end = call.argument_count() - (has_format ? 1 : 0);
    TensorOptions options = TensorOptions::read(call, end - kOptionCount);
    if (has_format) options.format = to_memory_format(call[end]);
    call.result() = factory(call, options);
  };
  register_op(fmt::format("{}, ScalarType? dtype={}, Layout? layout=None, Device? device=None, "
                          "bool? pin_memory=None{}) -> Tensor",
                          opening, traits.defaults_to_int64 ? "4" : "None",
                          has_format ? ", MemoryFormat? memory_format=None" : ""),
              kernel, {.effects = traits.effects, .any_device = true});
}

}  // namespace modelrun
