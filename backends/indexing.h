#pragma once

#include <modelrun/tensor.h>

#include <span>

namespace modelrun {

/// One index tensor, and the dimension of the indexed tensor along which it chooses.
struct Subscript {
  /// Int64, expanded to the sizes of the whole operation.
  Tensor positions;
  /// The dimension's number, for messages.
  int64_t dim = 0;
  int64_t size = 0;
  int64_t stride = 0;
  /// Whether -1 means the last place, or is out of bounds.
  bool allows_negative = false;
};

/// What a scatter does with the element that is already there. Minimum and Maximum keep a NaN.
enum class Combine : uint8_t { Assign, Add, Multiply, Minimum, Maximum };

/// How many elements of each row a sort keeps, and in what order. NaN is the greatest value.
enum class Selection : uint8_t {
  AllStable,    ///< Equal elements keep their order. In the others, what becomes of them is up to the device.
  All,          ///< Every element, in order.
  Top,          ///< The first few, in order.
  TopUnsorted,  ///< The first few, in any order.
};

/// Every indexing operator comes down to gather() or scatter(). In both, all the tensors have the same sizes: the
/// indexed one is viewed with stride 0 wherever an index varies, and each subscript then moves the address of its
/// element by `position * stride`. A position outside its dimension is an error, and is never followed.
class IndexingKernels {
 public:
  virtual ~IndexingKernels() = default;

  /// Reads `source` through the subscripts into `out`, which has the same dtype.
  virtual void gather(const Tensor& out, const Tensor& source, std::span<const Subscript> subscripts) const = 0;
  /// Combines `values` into `target` through the subscripts, or writes nothing if a position is out of bounds.
  /// No other operand overlaps `target`. On the CPU, writes to one place happen in logical order.
  virtual void scatter(const Tensor& target, const Tensor& values, std::span<const Subscript> subscripts,
                       Combine combine) const = 0;

  /// Writes to `order` the positions that sort each row of `rows`. Both are contiguous matrices; `order` is int64,
  /// and has as many columns as are wanted.
  virtual void argsort(const Tensor& order, const Tensor& rows, bool descending, Selection selection) const = 0;
  /// The flat positions at which the contiguous bool tensor `mask` is true, ascending, as a new int64 vector.
  virtual Tensor true_positions(const Tensor& mask) const = 0;
  /// out[i] = start + i * step, for a contiguous int64 or float64 vector.
  virtual void progression(const Tensor& out, const Scalar& start, const Scalar& step) const = 0;
};

}  // namespace modelrun
