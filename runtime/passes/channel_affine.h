#pragma once

#include <modelrun/ir.h>

#include "ops/quantized/stored_weight.h"

namespace modelrun {

/// x * scale + shift, with a constant for each channel of a batch of images.
class ChannelAffine {
 public:
  /// The identity, for images of `like`'s rank, dtype and device.
  ChannelAffine(const StoredWeight& like, int64_t channels);

  /// Adds a bias, if it has the right size and dtype.
  bool append_bias(const Tensor& bias);
  /// Follows this with what `node` does to `value`, if that is a batch norm or arithmetic with such constants.
  bool append(const ir::Node& node, const ir::Variable* value);

  /// Float32. Undefined if it is 1 everywhere.
  Tensor scale() const;
  /// Undefined if it is 0 everywhere.
  Tensor shift() const;

 private:
  using Numbers = std::vector<double>;

  bool append(const Numbers& scale, const Numbers& shift);
  bool append_batch_norm(const ir::Node& node, size_t epsilon_index);
  bool append_arithmetic(const ir::Node& node, const ir::Variable* value);
  Numbers filled(double value) const;
  // These are empty if the operand is not such a constant.
  Numbers vector_of(const Tensor& tensor) const;
  Numbers broadcast_of(const ir::Variable* operand) const;

  int64_t rank_;
  DType dtype_;
  Device device_;
  Numbers scale_;
  Numbers shift_;
};

}  // namespace modelrun
