#pragma once

#include "backends/epilogue.h"

namespace modelrun {

/// A linear layer's weight in whatever form its backend multiplies fastest. Any number of threads may use one.
class PackedWeight : public RefCounted {};

/// A constant right operand, or one of several that stand side by side as the columns of one.
struct WeightPart {
  /// [depth, columns], with any strides: float32, float16, bfloat16 or int8.
  Tensor matrix;
  /// For int8 only: contiguous float32 [columns], by which each column is multiplied.
  Tensor scales;
};

class MatmulKernels {
 public:
  virtual ~MatmulKernels() = default;

  /// out[..., m, n] = a[..., m, k] b[..., k, n]. All have one dtype, which is not bool, and the same leading sizes.
  /// `a` and `b` have any strides, with 0 for a broadcast. `out` is contiguous and not empty, and k is at least 1.
  /// Half types are summed in float32. The epilogue, in the same dtype, is empty unless that is
  /// float32, float16 or bfloat16.
  virtual void multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) const = 0;

  /// The parts have one dtype and one depth, and none is empty. They must not change while the result is in use.
  /// The backend may put the work off. It calls `on_copied`, if set, for each matrix that it will not read again.
  virtual Ref<PackedWeight> pack(std::vector<WeightPart> parts, void (*on_copied)(const Tensor&)) const = 0;

  /// out[m, n] = a[m, k] weight[k, n]. `a` has any strides, and `out` is contiguous and not empty.
  /// Both are float32, float16 or bfloat16, and so is the epilogue, whatever the weight is.
  virtual void multiply_packed(const Tensor& a, const PackedWeight& weight, const Epilogue& epilogue,
                               const Tensor& out) const = 0;
};

}  // namespace modelrun
