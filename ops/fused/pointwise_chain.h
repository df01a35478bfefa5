#pragma once

#include <modelrun/operator.h>

#include "ops/pointwise/pointwise.h"

namespace modelrun {

/// Pointwise operators that feed each other, for `modelrun::pointwise_chain(Any chain, ...) -> Tensor`. On float32 and
/// float64 they become one pass over memory, with the very results that they give one by one. On anything else they
/// run one by one. Immutable once built.
///
/// Operands are numbered as the call's arguments are, the chain itself being 0, and then the links' results.
class PointwiseChain final : public RefCounted {
 public:
  static constexpr size_t kMaxLinks = 8;

  /// Whether the operator can be a link.
  static bool accepts(const Operator& op);

  explicit PointwiseChain(uint32_t argument_count) : argument_count_(argument_count) {}

  /// Returns the number of the link's result. The last link gives the chain's. `source` is for messages.
  uint32_t add_link(const Operator& op, std::vector<uint32_t> operands, std::string source);
  void run(Call call) const;

 private:
  struct Link {
    const Operator* op;
    const PointwiseRule* rule;
    std::vector<uint32_t> operands;
    uint32_t result;
    /// Bit i says that operand i is an earlier link's result which no later link reads.
    uint64_t last_uses;
    std::string source;

    Operands view(uint64_t dead) const;
  };

  ValueList make_registers(Call call) const;
  bool run_fused(Call call) const;
  void run_one_by_one(Call call) const;

  uint32_t argument_count_;
  std::vector<Link> links_;
};

}  // namespace modelrun
