#pragma once

#include "loader/torchscript/archive/archive.h"

namespace modelrun::torchscript {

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

 private:
  Archive& archive_;
  std::string folder_;
  std::map<std::string, Value> storages_;
};

}  // namespace modelrun::torchscript
