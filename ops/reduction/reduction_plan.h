#pragma once

#include <bitset>

#include "backends/reduction.h"

namespace modelrun {

using DimensionSet = std::bitset<kMaxRank>;

/// Throws for a dimension that is out of range or repeated.
DimensionSet listed_dimensions(const Shape& dims, int64_t rank);
/// As most reductions read their `dim`: None or an empty list means all.
DimensionSet reduced_dimensions(const std::optional<Shape>& dims, int64_t rank);

/// Presents a tensor to the reduction kernels, which work along one axis of dense memory. It copies the tensor only if
/// it has gaps, or if a kept dimension lies between reduced ones. Results keep the reduced dimensions, with size 1, so
/// that they broadcast to the input; finish() gives them their final form.
class ReductionPlan {
 public:
  ReductionPlan(const Tensor& input, DimensionSet reduced);

  /// The same values as the tensor that was given.
  const Tensor& input() const { return input_; }
  /// How many elements go into each result.
  int64_t length() const { return axis_.length; }
  /// For reductions that have no identity.
  void check_not_empty(std::string_view name) const;

  Tensor reduce(Reduction reduction, DType dtype, const ReductionOptions& options = {}) const {
    return reduce(reduction, input_, dtype, options);
  }
  /// Reduces `values`, which is laid out as input() is.
  Tensor reduce(Reduction reduction, const Tensor& values, DType dtype, const ReductionOptions& options = {}) const;
  /// Where each of reduce()'s results first occurs, along the one reduced dimension.
  Tensor locate(const Tensor& results) const;
  /// Contiguous, and without the reduced dimensions unless `keepdim`.
  Tensor finish(const Tensor& results, bool keepdim) const;

 private:
  Tensor input_;
  DimensionSet reduced_;
  Axis axis_;
  Shape result_sizes_;
  Shape result_strides_;
};

struct Moments {
  Tensor mean;
  Tensor variance;
};

/// Of real numbers, in their compute dtype. The sum of squares is divided by the length less `correction`.
Moments moments(const ReductionPlan& plan, double correction = 0);

/// The axis along one dimension of a contiguous tensor.
Axis axis_along(const Tensor& tensor, int64_t dim);

}  // namespace modelrun
