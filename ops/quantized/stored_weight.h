#pragma once

#include <modelrun/tensor.h>

#include "backends/weight_format.h"

namespace modelrun {

/// How far the current call lets products with weights of this dtype be rounded. A half type is itself coarser than
/// Rounding::Fine.
Rounding allowed_rounding(DType dtype);

/// A layer's weight as a package holds it. It answers for the floats that it stands for.
struct StoredWeight {
  /// Floats.
  static StoredWeight of(Tensor values);
  /// The operands of modelrun::dequantize. Throws unless they fit the format.
  static StoredWeight of(Tensor values, Tensor scales, std::string_view format_name, DType dtype);

  const Shape& sizes() const { return sizes_; }
  int64_t size(size_t dim) const { return sizes_[dim]; }
  int64_t dim() const { return std::ssize(sizes_); }
  int64_t numel() const { return sizes_.product(); }
  DType dtype() const { return dtype_; }
  Device device() const { return values.device(); }

  /// With one element for each value, which two 4-bit ones do not have in a package.
  Tensor unpacked_values() const;
  Tensor floats() const;

  Tensor values;
  /// Only for a quantized format. They are [..., groups], or broadcast to the values if an output has one.
  Tensor scales;
  WeightFormat format;
  Rounding rounding = Rounding::None;

 private:
  Shape sizes_;
  DType dtype_ = DType::Float32;
};

}  // namespace modelrun
