#pragma once

#include <functional>

#include "backends/epilogue.h"

namespace modelrun {

/// A linear layer's weight in whatever form its backend multiplies fastest. Any number of threads may use one.
class PackedWeight : public RefCounted {};

/// out = epilogue(a weight), for an `a` that several such products may share.
struct PackedProduct {
  const PackedWeight* weight = nullptr;
  /// In the dtype of `a`.
  Epilogue epilogue;
  /// In the dtype of `a`, and contiguous. It has m * n elements, in any shape.
  Tensor out;
};

/// How many neighbouring inputs of an int8 weight share a scale. With 64, GPT-2's perplexity rises by over 1%.
inline constexpr int64_t kInt8Group = 32;

/// Enough for the query, key and value of an attention.
inline constexpr size_t kMostSiblingProducts = 3;

class MatmulKernels {
 public:
  virtual ~MatmulKernels() = default;

  /// out[..., m, n] = a[..., m, k] b[..., k, n]. All have one dtype, which is not bool, and the same leading sizes.
  /// `a` and `b` have any strides, with 0 for a broadcast. `out` is contiguous and not empty, and k is at least 1.
  /// Half types are summed in float32. The epilogue, in the same dtype, is empty unless that is float32 or a half type.
  virtual void multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) const = 0;

  /// `matrix` is [k, n] with any strides, and not empty: float32, float16, bfloat16, or int8 with float
  /// `scales` of [k / kInt8Group, n]. Neither may change while the result is in use. The backend may put the work off
  /// until a later product, and calls `on_copied` once it will not read the matrix again.
  virtual Ref<PackedWeight> pack(const Tensor& matrix, const Tensor& scales, std::function<void()> on_copied) const = 0;

  /// `a` is [m, k] with any strides, or contiguous [..., k], and not empty. It is float32, float16 or bfloat16,
  /// whatever the weights are. There are at most kMostSiblingProducts.
  virtual void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const = 0;
};

}  // namespace modelrun
