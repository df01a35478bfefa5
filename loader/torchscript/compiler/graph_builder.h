#pragma once

#include "core/base/function_ref.h"
#include "loader/torchscript/compiler/definitions.h"

namespace modelrun::torchscript {

using Variables = std::vector<ir::Variable*>;

/// Appends typed nodes to one function's graph, and charges each to the archive's budget.
class GraphBuilder {
 public:
  explicit GraphBuilder(Definitions& definitions) : definitions_(definitions), block_(&graph_.body()) {}

  Definitions& definitions() const { return definitions_; }
  ir::Graph& graph() { return graph_; }
  ir::Block& block() { return *block_; }

  /// Of the nodes that follow.
  Origin origin;

  /// Makes `work` append to `block`.
  void inside(ir::Block* block, FunctionRef<void()> work);

  /// `name` may end in an overload. The node has no outputs yet.
  ir::Node* append(std::string_view name, Variables inputs = {});
  ir::Variable* add_output(ir::Node* node, Type type);
  /// A node with one output.
  ir::Variable* emit(std::string_view name, Variables inputs, Type type);
  /// Likewise, with the attribute `name`.
  ir::Variable* emit_named(std::string_view kind, std::string_view name, Variables inputs, Type type);

  ir::Variable* constant(const Value& value);
  ir::Variable* constant(const Value& value, Type type);
  /// What stands for a variable on a path where nothing reads it.
  ir::Variable* uninitialized(Type type) { return emit("prim::Uninitialized", {}, std::move(type)); }
  /// The same value under another static type.
  ir::Variable* cast(ir::Variable* value, const Type& type);
  /// Like cast(), but an error at run time if the value is not of that type.
  ir::Variable* checked_cast(ir::Variable* value, const Type& type);
  ir::Variable* is_instance(ir::Variable* value, std::vector<Type> types);
  ir::Variable* tuple(Variables items);
  /// The items of a tuple, or `count` of a list.
  Variables unpack(ir::Variable* sequence, size_t count);

  /// `if_true() if condition else if_false()`, in a type that holds both.
  ir::Variable* select(ir::Variable* condition, FunctionRef<ir::Variable*()> if_true,
                       FunctionRef<ir::Variable*()> if_false);
  /// Raises `message` if each of the conditions holds. Each is made only on the path where those before it did.
  void raise_if(std::span<const std::function<ir::Variable*()>> conditions, const std::string& message);

 private:
  Definitions& definitions_;
  ir::Graph graph_;
  ir::Block* block_;
  int depth_ = 0;
};

}  // namespace modelrun::torchscript
