#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

/// Reads a tensor's memory as a contiguous array of [outer][length][inner], to work along `length`.
struct Axis {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

/// Maximum and Minimum give NaN if they meet one.
enum class Reduction : uint8_t { Sum, SumOfSquares, Product, Maximum, Minimum };

struct ReductionOptions {
  /// The result, which is then not an integer, is divided by this.
  double divisor = 1;
  /// For SumOfSquares: subtracted before squaring. Laid out as the result.
  const Tensor* center = nullptr;
};

/// Every tensor is dense and is read in the order of its memory. Dtypes may differ: the work happens in the input's
/// compute_dtype(), and sums lose no more accuracy than pairwise summation does.
class ReductionKernels {
 public:
  virtual ~ReductionKernels() = default;

  /// `out` is [outer][inner]. Only a Sum takes complex numbers.
  virtual void reduce(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out,
                      const ReductionOptions& options = {}) const = 0;
  /// The first place along the axis that holds each of `values`, its maxima or minima, where NaN equals NaN.
  /// `values`, of the input's dtype, and `indices`, of Int64, are [outer][inner].
  virtual void locate(const Tensor& input, Axis axis, const Tensor& values, const Tensor& indices) const = 0;
  /// The running Sum or Product. `out` is laid out as the input.
  virtual void scan(Reduction reduction, const Tensor& input, Axis axis, const Tensor& out) const = 0;
  /// Sums the products of `a` and `b` over the dimensions in which `out` has size 1, for shapes too thin for a matrix
  /// product. They have one rank and dtype, broadcast, and are not empty. The factors may have any strides. Returns
  /// false, having done nothing, if there is no kernel for them.
  virtual bool sum_products(const Tensor& /*a*/, const Tensor& /*b*/, const Tensor& /*out*/) const { return false; }
};

}  // namespace modelrun
