#include <modelrun/ir.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "ir/elided_value.h"

namespace modelrun::ir {

const NodeAttribute* Node::find_attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &NodeAttribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

const Value& Node::attribute(std::string_view name) const {
  const NodeAttribute* found = find_attribute(name);
  MODELRUN_CHECK(found != nullptr, "{} has no attribute '{}'", kind, name);
  return found->value;
}

void Node::set_attribute(std::string_view name, Value value) {
  NodeAttribute attribute{std::string(name), std::move(value)};
  const auto found = std::ranges::find(attributes, name, &NodeAttribute::name);
  if (found == attributes.end()) {
    attributes.push_back(std::move(attribute));
  } else {
    *found = std::move(attribute);
  }
}

Graph::Graph() : blocks_(1) {}

Block* Graph::make_block() { return &blocks_.emplace_back(); }

Node* Graph::make_node(std::string_view name, std::vector<Variable*> inputs) {
  Node& node = nodes_.emplace_back();
  const size_t dot = name.find('.');
  node.kind = name.substr(0, dot);
  if (dot != std::string_view::npos) node.overload = name.substr(dot + 1);
  node.inputs = std::move(inputs);
  return &node;
}

Variable* Graph::add_output(Node* node, Type type, std::string name) {
  variables_.push_back({variables_.size(), std::move(name), std::move(type), node});
  return node->outputs.emplace_back(&variables_.back());
}

Variable* Graph::add_parameter(Block* block, Type type, std::string name) {
  variables_.push_back({variables_.size(), std::move(name), std::move(type), nullptr});
  return block->parameters.emplace_back(&variables_.back());
}

Node* Graph::make_constant(Value value) {
  Node* node = make_node(kinds::kConstant);
  add_output(node, Type::of(value));
  if (!value.is_none()) node->set_attribute("value", std::move(value));
  return node;
}

namespace {

std::vector<Variable*> stand_ins(const std::vector<Variable*>& originals, const std::vector<Variable*>& copies) {
  std::vector<Variable*> result;
  result.reserve(originals.size());
  for (const Variable* original : originals) {
    MODELRUN_CHECK(original->id < copies.size() && copies[original->id] != nullptr, "%{} is used before it is defined",
                   original->name);
    result.push_back(copies[original->id]);
  }
  return result;
}

void record_copy(const Variable& original, Variable* copy, std::vector<Variable*>& copies) {
  if (original.id >= copies.size()) copies.resize(original.id + 1);
  copies[original.id] = copy;
}

void copy_block(const Block& source, Graph& graph, Block& target, std::vector<Variable*>& copies) {
  for (const Variable* parameter : source.parameters) {
    record_copy(*parameter, graph.add_parameter(&target, parameter->type, parameter->name), copies);
  }
  graph.copy_nodes(source, copies, target.nodes);
  target.results = stand_ins(source.results, copies);
}

}  // namespace

void Graph::copy_nodes(const Block& source, std::vector<Variable*>& copies, std::vector<Node*>& nodes) {
  for (const Node* original : source.nodes) {
    Node* copy = make_node(original->kind, stand_ins(original->inputs, copies));
    copy->overload = original->overload;
    copy->attributes = original->attributes;
    copy->location = original->location;
    for (const Block* block : original->blocks)
      copy_block(*block, *this, *copy->blocks.emplace_back(make_block()), copies);
    for (const Variable* output : original->outputs) {
      record_copy(*output, add_output(copy, output->type, output->name), copies);
    }
    nodes.push_back(copy);
  }
}

Graph Graph::clone() const {
  Graph graph;
  std::vector<Variable*> copies(variable_count());
  copy_block(body(), graph, graph.body(), copies);
  return graph;
}

std::optional<Value> constant_value(const Variable& variable) {
  const Node* node = variable.producer;
  if (node == nullptr || node->kind != kinds::kConstant) return std::nullopt;
  if (node->attributes.empty()) return std::make_optional<Value>();
  const NodeAttribute* literal = node->find_attribute("value");
  if (literal == nullptr) return std::nullopt;
  MODELRUN_CHECK(ElidedValue::from(literal->value) == nullptr,
                 "the text leaves out the elements of the constant %{}; convert the module itself", variable.name);
  std::optional<Value> value = convert_literal(literal->value, variable.type);
  MODELRUN_CHECK(value.has_value(), "the constant %{} is declared as {} but holds {}", variable.name,
                 variable.type.str(), Type::of(literal->value).str());
  return value;
}

}  // namespace modelrun::ir
