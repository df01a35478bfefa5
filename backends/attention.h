#pragma once

#include <modelrun/tensor.h>

#include "backends/weight_format.h"

namespace modelrun {

/// softmax(query key^T * scale + mask) value, for each batch entry and head.
/// The operands are float32, float16 or bfloat16, all alike and none empty. Their last dimension has stride 1.
struct Attention {
  /// [batch, heads, queries, depth].
  Tensor query;
  /// [batch, key heads, keys, depth]. The key heads divide the heads, and each serves a run of neighbouring ones.
  Tensor key;
  /// [batch, key heads, keys, value depth].
  Tensor value;
  /// Undefined, or [batch, heads, queries, keys] with stride 1 along the keys and any other, 0 included.
  /// A bool says whether a query sees a key, and a float32 is added to the score. On a GPU, so is the operands' dtype.
  Tensor mask;
  float scale = 1;
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// What a query that sees no key gives: 0 in PyTorch's fused operator, and NaN where a model spells out the softmax.
  float unattended = 0;
  Rounding rounding = Rounding::None;
};

class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  /// `out` is [batch, heads, queries, value depth] in the operands' dtype, with stride 1 in its last dimension.
  /// As in PyTorch, a mask hides a key by adding -inf, and its value has a weight of 0, so a NaN in either still
  /// counts.
  virtual void attend(const Attention& problem, const Tensor& out) const = 0;
};

}  // namespace modelrun
