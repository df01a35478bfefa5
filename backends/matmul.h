#pragma once

#include "backends/epilogue.h"

namespace modelrun {

/// How a weight's values are stored.
struct WeightFormat {
  DType element = DType::Float32;
  /// How many neighbouring inputs share a scale, or 0 if the elements are the values themselves.
  int64_t group = 0;

  constexpr bool is_quantized() const { return group > 0; }
  bool operator==(const WeightFormat&) const = default;
};

/// With groups of 64, GPT-2's perplexity rises by over 1%.
inline constexpr WeightFormat kInt8Weights{DType::Int8, 32};

struct WeightMatrix {
  /// [k, n] with any strides, and not empty.
  Tensor values;
  /// Float32, float16, bfloat16 or kInt8Weights.
  WeightFormat format;
  /// For a quantized format, floats of [k / group, n].
  Tensor scales;
};

/// A linear layer's weight in whatever form its backend multiplies fastest. Any number of threads may use one.
class PackedWeight : public RefCounted {};

/// out = epilogue(a weight), for an `a` that several such products may share.
struct PackedProduct {
  Ref<PackedWeight> weight;
  /// In the dtype of `a`.
  Epilogue epilogue;
  /// In the dtype of `a`, and contiguous. It has m * n elements, in any shape.
  Tensor out;
};

/// Enough for the query, key and value of an attention.
inline constexpr size_t kMaxSiblingProducts = 3;

class MatmulKernels {
 public:
  virtual ~MatmulKernels() = default;

  /// out[..., m, n] = a[..., m, k] b[..., k, n]. All have one dtype, which is not bool, and the same leading sizes.
  /// `a` and `b` have any strides, with 0 for a broadcast. `out` is contiguous and not empty, and k is at least 1.
  /// Half types are summed in float32. The epilogue, in the same dtype, is empty unless that is float32 or a half type.
  virtual void multiply(const Tensor& a, const Tensor& b, const Epilogue& epilogue, const Tensor& out) const = 0;

  /// Unless the result `is_reused`, the backend may leave the weight where it lies. It must not change meanwhile.
  virtual Ref<PackedWeight> pack(const WeightMatrix& weight, bool is_reused) const = 0;

  /// `a` is [m, k] with any strides, or contiguous [..., k], and not empty. It is float32, float16 or bfloat16,
  /// whatever the weights are. There are at most kMaxSiblingProducts.
  virtual void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const = 0;
};

}  // namespace modelrun
