#pragma once

#include <modelrun/value.h>

/// PyTorch's rules for the dtype of a result.
namespace modelrun {

/// torch.result_type of any number of operands. A tensor with no dimensions counts only if it is of a higher kind
/// (bool, integer, float, complex) than every other tensor, and likewise a number.
class ResultType {
 public:
  /// Takes a tensor or a number, and ignores None.
  void add(const Value& operand);
  /// Throws if there was no operand.
  DType dtype() const;

 private:
  std::optional<DType> dimensioned_;
  std::optional<DType> dimensionless_;
  std::optional<DType> numbers_;
};

/// Whether a result may be written to a tensor of dtype `to`: never one of a lower kind.
bool can_cast(DType from, DType to);

/// The default float dtype for bool and integers.
DType at_least_floating(DType dtype);
/// The dtype of a complex number's parts. Any other dtype stays.
DType real_dtype(DType dtype);
/// The complex dtype that holds a floating one.
DType complex_dtype(DType dtype);

}  // namespace modelrun
