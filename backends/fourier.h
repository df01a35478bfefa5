#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

struct FourierTransform {
  int64_t length = 1;
  /// Whether the exponent is negative.
  bool forward = true;
  double scale = 1;
};

class FourierKernels {
 public:
  virtual ~FourierKernels() = default;

  /// Transforms each row of a matrix, in O(n log n) for any length, on the call's threads. The matrices have any
  /// strides and one precision, float32 or float64. Input rows are cut or padded with zeros to the length, and output
  /// rows may be shorter than it. With a real output, the input holds the first half of a Hermitian sequence.
  virtual void transform_rows(const Tensor& input, const FourierTransform& transform, const Tensor& output) const = 0;
};

}  // namespace modelrun
