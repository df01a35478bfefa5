#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

enum class Softmax : uint8_t {
  Plain,
  /// A row of nothing but -inf gives zeros and not NaN.
  Safe,
  Log,
};

/// Layer normalisation, or RMS normalisation when it is not centred, of rows of `length` elements.
/// The tensors after `input` and `out` may be undefined.
struct RowNormalization {
  int64_t length = 0;
  bool centered = true;
  double epsilon = 0;
  Tensor input;
  /// May be `input` or `residual` itself.
  Tensor out;
  /// One row each.
  Tensor weight;
  Tensor bias;
  /// Added to the input first.
  Tensor residual;
  /// Receives input + residual. May be either of them, but not `out`.
  Tensor sum;
  /// Receive one number for each row.
  Tensor mean;
  Tensor inverse_deviation;
};

/// Every tensor is contiguous, not empty, and of any floating dtype. Batch and group normalisation need no kernel of
/// their own: they are a reduction and an elementwise program.
class NormalizationKernels {
 public:
  virtual ~NormalizationKernels() = default;

  /// Over rows of `length` elements. Only the CPU takes float64. `out` shares no memory with the input.
  virtual void softmax(Softmax kind, const Tensor& input, int64_t length, const Tensor& out) const = 0;
  virtual void normalize_rows(const RowNormalization& problem) const = 0;
};

}  // namespace modelrun
