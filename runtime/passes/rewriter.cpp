#include "runtime/passes/rewriter.h"

#include <modelrun/operator.h>

#include "core/base/check.h"
#include "runtime/vm/linker.h"

namespace modelrun {

bool is_op(const ir::Node* node, std::string_view full_name) {
  if (node == nullptr || !full_name.starts_with(node->kind)) return false;
  const std::string_view rest = full_name.substr(node->kind.size());
  return rest.empty() ? node->overload.empty() : rest[0] == '.' && rest.substr(1) == node->overload;
}

bool has_trait(const ir::Node* node, Trait trait) {
  const Operator* op = node != nullptr ? operator_of(*node) : nullptr;
  return op != nullptr && op->has(trait);
}

ir::Node* produced_by(const ir::Variable* variable, std::string_view full_name) {
  return is_op(variable->producer, full_name) ? variable->producer : nullptr;
}

Tensor constant_tensor(const ir::Variable* variable) {
  const std::optional<Value> value = ir::constant_value(*variable);
  return value && value->is_tensor() ? value->to_tensor() : Tensor();
}

bool is_constant(const ir::Variable* variable, const Value& value) {
  const std::optional<Value> held = ir::constant_value(*variable);
  return held && values_equal(*held, value);
}

ir::Node* redefine_as_constant(ir::Graph& graph, ir::Variable* variable, Value value) {
  // An optional is now known to be one thing or the other. A list's declared type says more than its items can.
  const bool keeps_type = variable->type.kind() == TypeKind::List && value.is_list();
  ir::Node* node = graph.make_constant(std::move(value));
  if (!keeps_type) variable->type = node->outputs[0]->type;
  variable->producer = node;
  node->outputs = {variable};
  return node;
}

void for_each_node(const ir::Block& block, FunctionRef<void(ir::Node*)> visit) {
  for (ir::Node* node : block.nodes) {
    visit(node);
    for (const ir::Block* inner : node->blocks) for_each_node(*inner, visit);
  }
}

Uses::Uses(const ir::Graph& graph) : users_(graph.variable_count()), defining_blocks_(graph.variable_count()) {
  add_block(graph.body());
}

void Uses::add_block(const ir::Block& block) {
  for (const ir::Variable* parameter : block.parameters) defining_blocks_[parameter->id] = &block;
  for (ir::Node* node : block.nodes) {
    places_.emplace(node, Place{&block, places_.size()});
    for (const ir::Variable* input : node->inputs) users_[input->id].push_back(node);
    for (const ir::Variable* output : node->outputs) defining_blocks_[output->id] = &block;
    for (const ir::Block* inner : node->blocks) add_block(*inner);
  }
  for (const ir::Variable* result : block.results) users_[result->id].push_back(nullptr);
}

const std::vector<ir::Node*>& Uses::users(const ir::Variable* variable) const { return users_.at(variable->id); }

ir::Node* Uses::only_user(const ir::Variable* variable) const {
  const std::vector<ir::Node*>& all = users(variable);
  return all.size() == 1 && all[0] != nullptr && block_of(all[0]) == defining_blocks_[variable->id] ? all[0] : nullptr;
}

ir::Variable* Rewriter::constant(Value value) {
  return constants_.emplace_back(graph_.make_constant(std::move(value)))->outputs[0];
}

ir::Node* Rewriter::call_before(const ir::Node* anchor, std::string_view full_name, std::vector<ir::Variable*> inputs) {
  const Schema& schema = get_operator(full_name).schema();
  for (size_t index = inputs.size(); index < schema.arguments.size(); ++index) {
    const Argument& argument = schema.arguments[index];
    MODELRUN_CHECK(argument.default_value, "a pass called {} without '{}'", full_name, argument.name);
    inputs.push_back(constant(*argument.default_value));
  }
  ir::Node* node = insertions_[anchor].emplace_back(graph_.make_node(full_name, std::move(inputs)));
  node->location = anchor->location;
  for (const Argument& result : schema.returns) graph_.add_output(node, result.type);
  return node;
}

ir::Variable* Rewriter::resolve(ir::Variable* variable) const {
  for (auto found = replacements_.find(variable); found != replacements_.end(); found = replacements_.find(variable)) {
    variable = found->second;
  }
  return variable;
}

void Rewriter::commit() {
  rewrite_block(graph_.body());
  graph_.body().nodes.insert(graph_.body().nodes.begin(), constants_.begin(), constants_.end());
  constants_.clear();
  insertions_.clear();
  replacements_.clear();
  removed_.clear();
}

void Rewriter::rewrite_block(ir::Block& block) {
  std::vector<ir::Node*> nodes;
  nodes.reserve(block.nodes.size());
  for (ir::Node* node : block.nodes) {
    if (const auto added = insertions_.find(node); added != insertions_.end()) {
      nodes.insert(nodes.end(), added->second.begin(), added->second.end());
    }
    nodes.push_back(node);
  }
  std::erase_if(nodes, [&](const ir::Node* node) { return is_removed(node); });
  for (ir::Node* node : nodes) {
    for (ir::Variable*& input : node->inputs) input = resolve(input);
    for (ir::Block* inner : node->blocks) rewrite_block(*inner);
  }
  for (ir::Variable*& result : block.results) result = resolve(result);
  block.nodes = std::move(nodes);
}

}  // namespace modelrun
