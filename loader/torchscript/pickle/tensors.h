#pragma once

#include <array>

#include "loader/torchscript/archive/archive.h"

namespace modelrun::torchscript {

inline constexpr std::string_view kOtherQuantization =
    "it is a quantized model, of which only dynamically quantized linear and recurrent layers run: use the model as "
    "it was before quantization, and convert that with --quantize";

/// The dtype of a global such as "torch.FloatStorage". Empty for any other, and for dtypes that the runtime lacks.
std::optional<DType> storage_dtype(std::string_view global);

/// Makes the tensors of one pickle, over the storages in one folder of the archive.
class TensorReader {
 public:
  TensorReader(Archive& archive, std::string folder) : archive_(archive), folder_(std::move(folder)) {}

  /// From the persistent id ("storage", its class, key, device, elements). The result is opaque.
  Value storage(std::span<const Value> id);
  /// From (storage, offset, sizes, strides, ...).
  static Tensor tensor(std::span<const Value> arguments);
  /// From (storage, offset, sizes, strides, (scheme, scale, zero point, axis), ...): the floats that it stands for.
  Tensor quantized_tensor(std::span<const Value> arguments);
  /// For such floats, the int8 matrix and the scales of its rows, if that is all there is to it. Else `weight` and
  /// None.
  std::pair<Value, Value> as_stored(const Value& weight) const;

 private:
  Archive& archive_;
  std::string folder_;
  std::map<std::string, Value> storages_;
  /// By the identity of the floats, which the third of each keeps from being reused.
  std::map<const RefCounted*, std::array<Value, 3>> int8_matrices_;
  uint64_t dequantized_ = 0;
};

}  // namespace modelrun::torchscript
