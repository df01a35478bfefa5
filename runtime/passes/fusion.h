#pragma once

#include "ops/fused/fused_layer.h"
#include "runtime/analysis/aliases.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

/// What the passes that fuse operators share.
namespace modelrun {

/// The calls of `nodes`, in order, whose operands are `arguments`, constants and each other's results.
Fallback record_steps(std::span<const ir::Node* const> nodes, std::span<ir::Variable* const> arguments);

/// The one CachedWeight for all the layers, of any method, that pack these `sources` in the same `way`.
/// Tensors among the sources are told apart by where they lie, and anything else by its value.
Ref<CachedWeight> cached_weight(PassContext& context, std::string way, const ValueList& sources, bool may_defer);
Ref<CachedWeight> cached_weight(PassContext& context, const std::string& way, const StoredWeight& weight);

/// A constant, or one that is dequantized or transposed on its way to a layer.
struct WeightOperand {
  StoredWeight weight;
  /// Whether the operand is the transpose of `weight`.
  bool is_transposed = false;
  /// Those on its way, in order.
  std::vector<const ir::Node*> nodes;
};

std::optional<WeightOperand> match_weight(const ir::Variable* variable, const Aliases& aliases);

/// Matches the operators that follow a layer, of which each is the only reader of the one before.
/// The fused operator will run where the last of them stands.
class ChainMatcher {
 public:
  ChainMatcher(const Uses& uses, const Aliases& aliases, const Rewriter& rewriter, const ir::Node& first,
               ir::Variable* input, std::vector<const ir::Node*> weight_nodes)
      : uses_(uses),
        aliases_(aliases),
        rewriter_(rewriter),
        nodes_{&first},
        reads_{input},
        weight_nodes_(std::move(weight_nodes)) {}

  ir::Variable* input() const { return reads_.front(); }
  ir::Variable* result() const { return nodes_.back()->outputs[0]; }
  /// Null unless one was taken.
  ir::Variable* residual() const { return residual_; }
  const std::vector<const ir::Node*>& nodes() const { return nodes_; }

  /// The only reader of the result, if the whole chain could just as well run in its place. Else null.
  const ir::Node* next() const;
  /// What `node`, which may be null, adds to the result without changing it. Else null.
  ir::Variable* addend_of(const ir::Node* node) const;
  /// Adds a node that next() gave. `operand` is anything else that it reads which is no constant.
  void take(const ir::Node& node, ir::Variable* operand = nullptr);
  /// Takes a residual and an activation, in either order, into `epilogue`. `allows` may refuse a sum.
  void take_epilogue(Epilogue& epilogue, FunctionRef<bool(const ir::Node&)> allows);
  /// Puts the nodes of the chain whose result is this one's input in front.
  void prepend(const ChainMatcher& previous);
  /// Gives `layer` its fallback, for a fused call with these arguments. It starts with the nodes that give the weight.
  void record(FusedLayer& layer, std::span<ir::Variable* const> arguments) const;

 private:
  const Uses& uses_;
  const Aliases& aliases_;
  const Rewriter& rewriter_;
  std::vector<const ir::Node*> nodes_;
  /// The variables that the nodes read, which nothing may write before the last.
  std::vector<ir::Variable*> reads_;
  std::vector<const ir::Node*> weight_nodes_;
  ir::Variable* residual_ = nullptr;
  const ir::Node* sum_ = nullptr;
};

}  // namespace modelrun
