#pragma once

#include <modelrun/operator.h>

#include "core/tensor/layout.h"

/// The dtype, layout, device and memory format arguments with which programs ask for a tensor.
namespace modelrun {

/// What a dtype written in a program means after Module::to(): a float one may be widened, and is never narrowed.
DType widen_literal(DType dtype);

/// Preserve for None. Throws for a number that names no format.
MemoryFormat to_memory_format(const Value& code);
/// The format that a tensor's strides resemble, by PyTorch's rule.
MemoryFormat suggested_format(const Tensor& tensor);
/// Throws if the format does not exist at this rank. Preserve counts as Contiguous.
Shape strides_for(const Shape& sizes, MemoryFormat format);
/// Like PyTorch's is_contiguous(memory_format): false at a rank where the format does not exist.
bool has_format(const Tensor& tensor, MemoryFormat format);

/// The keyword arguments that close a factory's schema.
struct TensorOptions {
  std::optional<DType> dtype;
  std::optional<Device> device;
  MemoryFormat format = MemoryFormat::Preserve;

  /// Reads dtype, layout, device and pin_memory, starting at argument `first`.
  static TensorOptions read(Call call, size_t first);

  /// Where none was named, the default float dtype and the module's device.
  DType dtype_or_default() const;
  Device device_or_default() const;
  /// These options, with what they leave open taken from `model`.
  TensorOptions or_like(const Tensor& model) const;
  TensorOptions or_dtype(DType fallback) const;

  /// Uninitialised.
  Tensor allocate(const Shape& sizes) const;
  /// Uninitialised, with what these options leave open, stride order included, taken from `model`.
  Tensor allocate_like(const Tensor& model) const;
};

/// A copy that never is the tensor itself.
Tensor copy_as(const Tensor& tensor, const TensorOptions& options);
inline Tensor contiguous_copy(const Tensor& tensor) { return copy_as(tensor, {.format = MemoryFormat::Contiguous}); }

using Factory = Tensor (*)(Call call, const TensorOptions& options);

struct FactoryTraits {
  bool defaults_to_int64 = false;
  bool has_memory_format = false;
  Effects effects = Effects::Default;
};

/// Registers an operator that makes a tensor. `opening` is its schema up to the dtype argument, which is added with
/// those that follow it: "aten::ones(SymInt[] size, *".
void register_factory(std::string_view opening, Factory factory, const FactoryTraits& traits = {});

}  // namespace modelrun
