#pragma once

#include "ops/fused/fallback.h"
#include "ops/pointwise/pointwise.h"

namespace modelrun {

/// Pointwise operators that feed each other, for `modelrun::pointwise_chain(Any chain, ...) -> Tensor`. On float32 and
/// float64 they become one pass over memory, with the very results that they give one by one. On anything else they
/// run one by one. Immutable once built.
class PointwiseChain final : public RefCounted {
 public:
  static constexpr size_t kMaxLinks = 8;

  /// Whether the operator can be a link.
  static bool accepts(const Operator& op);

  /// All that the links read is among the call's arguments, constants too.
  explicit PointwiseChain(Fallback links);

  void run(Call call) const;
  std::span<const Fallback::Step> links() const { return links_.steps; }

 private:
  bool run_fused(Call call) const;

  Fallback links_;
  std::vector<const PointwiseRule*> rules_;
};

}  // namespace modelrun
