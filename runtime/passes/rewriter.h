#pragma once

#include <modelrun/ir.h>
#include <modelrun/operator.h>

#include <unordered_map>
#include <unordered_set>

#include "core/base/function_ref.h"

/// What passes use to read and change a linked graph.
namespace modelrun {

/// Whether `node` calls exactly this overload: "aten::add.Tensor", "aten::relu". False for null.
bool is_op(const ir::Node* node, std::string_view full_name);
/// Whether `node` calls an operator that has the trait. False for null.
bool has_trait(const ir::Node* node, Trait trait);
/// The variable's producer if is_op() holds for it, and otherwise null.
ir::Node* produced_by(const ir::Variable* variable, std::string_view full_name);

/// Undefined unless the variable is a constant tensor.
Tensor constant_tensor(const ir::Variable* variable);
/// Whether the variable is a constant that equals `value` in Python's sense. Pass Value() for None.
bool is_constant(const ir::Variable* variable, const Value& value);

/// A constant node that takes over `variable`, to be listed in place of the variable's producer.
ir::Node* redefine_as_constant(ir::Graph& graph, ir::Variable* variable, Value value);

/// Visits the nodes of `block` in order, each before those in its own blocks.
void for_each_node(const ir::Block& block, FunctionRef<void(ir::Node*)> visit);

/// Who reads each variable, and where each node stands, when this was built. Knows nothing of later additions.
class Uses {
 public:
  explicit Uses(const ir::Graph& graph);

  /// In order, with a node once for each of its inputs that reads the variable, and null for a block's result.
  const std::vector<ir::Node*>& users(const ir::Variable* variable) const;
  /// The one node that reads the variable, if it does so once and stands in the block that defines it. Else null.
  ir::Node* only_user(const ir::Variable* variable) const;
  const ir::Block* block_of(const ir::Node* node) const { return places_.at(node).block; }
  /// Counts nodes in the order of for_each_node().
  size_t position(const ir::Node* node) const { return places_.at(node).position; }

 private:
  struct Place {
    const ir::Block* block;
    size_t position;
  };

  void add_block(const ir::Block& block);

  std::vector<std::vector<ir::Node*>> users_;
  std::vector<const ir::Block*> defining_blocks_;
  std::unordered_map<const ir::Node*, Place> places_;
};

/// Collects changes while a pass reads the graph, and applies them in one linear sweep.
class Rewriter {
 public:
  explicit Rewriter(ir::Graph& graph) : graph_(graph) {}

  /// Adds a constant that any node may use.
  ir::Variable* constant(Value value);
  /// Adds a call of the named overload just ahead of `anchor`, a node that the graph already lists, and after those
  /// added there before. It has the anchor's location, the schema's results, and defaults for missing inputs.
  ir::Node* call_before(const ir::Node* anchor, std::string_view full_name, std::vector<ir::Variable*> inputs);
  /// Makes every reader of `old` read `replacement`.
  void replace(const ir::Variable* old, ir::Variable* replacement) { replacements_[old] = replacement; }
  /// What `variable` stands for, after the replacements so far.
  ir::Variable* resolve(ir::Variable* variable) const;
  /// Only needed for nodes with effects, such as in-place operators. Nothing may read its outputs afterwards.
  void remove(const ir::Node* node) { removed_.insert(node); }
  bool is_removed(const ir::Node* node) const { return removed_.contains(node); }

  void commit();

 private:
  void rewrite_block(ir::Block& block);

  ir::Graph& graph_;
  std::vector<ir::Node*> constants_;
  std::unordered_map<const ir::Node*, std::vector<ir::Node*>> insertions_;
  std::unordered_map<const ir::Variable*, ir::Variable*> replacements_;
  std::unordered_set<const ir::Node*> removed_;
};

}  // namespace modelrun
