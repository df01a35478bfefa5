#pragma once

#include <unordered_set>

#include "runtime/analysis/aliases.h"

namespace modelrun {

/// Finds the tensors whose strides must stay PyTorch's, because the program could tell: it reads the strides, hands
/// the tensor to code that we cannot see, or writes after a reshape, which is a view for some strides and a copy for
/// others. Strides pass from operands to results, so all that leads to such a tensor counts too.
class StrideObservers {
 public:
  StrideObservers(const ir::Graph& graph, const Aliases& aliases);

  bool is_observed(const ir::Variable* variable) const { return observed_[variable->id]; }

 private:
  void add_node(const ir::Node& node);
  void add_operator(const ir::Node& node, const Operator& op);
  void add_control_flow(const ir::Node& node);
  void flow(const ir::Variable* from, const ir::Variable* into);
  void observe(const ir::Variable* variable);

  const Aliases& aliases_;
  /// By variable: those that its strides may come from.
  std::vector<std::vector<const ir::Variable*>> sources_;
  /// What is put into containers after they are made.
  std::vector<const ir::Variable*> inserted_;
  std::vector<bool> observed_;
  std::vector<const ir::Variable*> pending_;
};

/// The tensors that the graph returns, and those that reach it through operators with a single tensor operand.
std::unordered_set<const ir::Variable*> nearly_returned(const ir::Graph& graph);

}  // namespace modelrun
