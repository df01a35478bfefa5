#pragma once

#include "backends/epilogue.h"
#include "backends/weight_format.h"

namespace modelrun {

struct WeightMatrix {
  /// [k, n] with any strides, and not empty.
  Tensor values;
  /// Float32, float16, bfloat16, or a quantized format that the backend takes.
  WeightFormat format;
  /// For a quantized format, floats of [groups, n].
  Tensor scales;
  Rounding rounding = Rounding::None;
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

  /// Whether pack() takes this quantized format. Any other is turned into floats first.
  virtual bool takes(WeightFormat /*format*/) const { return false; }
  /// Whether layers that share so many rows are faster as one layer of all their weights.
  virtual bool prefers_joined_layers(int64_t /*rows*/) const { return false; }
  /// Unless the result `is_reused`, the backend may leave the weight where it lies. It must not change meanwhile.
  virtual Ref<PackedWeight> pack(const WeightMatrix& weight, bool is_reused) const = 0;

  /// `a` is [m, k] with any strides, or contiguous [..., k], and not empty. It is float32, float16 or bfloat16,
  /// whatever the weights are. There are at most kMaxSiblingProducts.
  virtual void multiply_packed(const Tensor& a, std::span<const PackedProduct> products) const = 0;
};

}  // namespace modelrun
