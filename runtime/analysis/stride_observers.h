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
  /// By id: whether a variable's strides may come from those of the variables with these ids.
  std::vector<bool> followers(std::vector<size_t> origins) const;

 private:
  void add_node(const ir::Node& node);
  void add_operator(const ir::Node& node, const Operator& op);
  void flow(const ir::Variable* from, const ir::Variable* into);
  void link(size_t from, size_t into);
  void observe(const ir::Variable* variable);

  const Aliases& aliases_;
  /// The vertices are the variables' ids and this one, which stands for all that is put into containers after they are
  /// made.
  const size_t inserted_;
  /// By vertex: those that its strides may come from, and pass to.
  std::vector<std::vector<size_t>> sources_;
  std::vector<std::vector<size_t>> targets_;
  std::vector<size_t> read_;
  std::vector<bool> observed_;
};

/// Whether the node builds a tuple, a list or a dict of its inputs. False for null.
bool makes_container(const ir::Node* node);

/// The tensors that the graph returns, and those that reach it through operators that compute from a single tensor.
std::unordered_set<const ir::Variable*> nearly_returned(const ir::Graph& graph);

}  // namespace modelrun
