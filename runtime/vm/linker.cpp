#include "runtime/vm/linker.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/check.h"

namespace modelrun {
namespace {

// What it costs to pass a value where a type is declared. The cheapest overload wins.
constexpr int kExact = 0;
constexpr int kWidened = 1;
constexpr int kConverted = 4;
constexpr int kCheckedWhenRun = 16;
constexpr int kImpossible = 1 << 20;

bool is_number(TypeKind kind) {
  return kind == TypeKind::Bool || kind == TypeKind::Int || kind == TypeKind::Float || kind == TypeKind::Complex ||
         kind == TypeKind::Number;
}

int type_cost(const Type& actual, const Type& declared);

int cheapest(const std::vector<Type>& choices, const auto& cost_of) {
  int best = kImpossible;
  for (const Type& choice : choices) best = std::min(best, cost_of(choice));
  return best;
}

int number_cost(TypeKind actual, TypeKind declared) {
  if (declared == TypeKind::Number) return kWidened;
  if (declared == TypeKind::Bool) return kImpossible;
  if (actual == TypeKind::Number) return kCheckedWhenRun;
  // Bool, Int, Float and Complex are declared in the order in which each holds the last.
  return actual < declared ? kConverted * (static_cast<int>(declared) - static_cast<int>(actual)) : kImpossible;
}

int elements_cost(const Type& actual, const Type& declared) {
  const bool repeats = declared.kind() == TypeKind::List;
  if (!repeats && actual.elements().size() != declared.elements().size()) return kImpossible;
  int cost = actual.kind() == declared.kind() ? kExact : kConverted;
  for (size_t index = 0; index < actual.elements().size(); ++index) {
    cost = std::max(cost, type_cost(actual.elements()[index], declared.elements()[repeats ? 0 : index]));
  }
  return cost;
}

int type_cost(const Type& actual, const Type& declared) {
  const TypeKind from = actual.kind();
  const TypeKind to = declared.kind();
  if (to == TypeKind::Any || to == TypeKind::Variable) return from == TypeKind::Any ? kExact : 2 * kWidened;
  if (from == TypeKind::Any) return kCheckedWhenRun;
  if (to == TypeKind::Optional) {
    if (from == TypeKind::None) return kExact;
    return type_cost(from == TypeKind::Optional ? actual.elements()[0] : actual, declared.elements()[0]);
  }
  if (from == TypeKind::Union) {
    return kCheckedWhenRun +
           cheapest(actual.elements(), [&](const Type& choice) { return type_cost(choice, declared); });
  }
  if (to == TypeKind::Union) {
    return kWidened + cheapest(declared.elements(), [&](const Type& choice) { return type_cost(actual, choice); });
  }
  if (from == to || (from == TypeKind::Tuple && to == TypeKind::List)) return elements_cost(actual, declared);
  if (is_number(from) && is_number(to)) return number_cost(from, to);
  return from == TypeKind::String && to == TypeKind::Device ? kConverted : kImpossible;
}

int argument_cost(const Type& actual, const Operator& op, size_t index) {
  const Argument& declared = op.schema().arguments[index];
  if (const std::optional<int> cost = passing_cost(actual, declared)) return *cost;
  if (!is_number(actual.kind())) return kImpossible;
  // Exported graphs write `x + 1` with the Tensor overload. Kernels that expect it take the argument boxed.
  const detail::Signature* signature = op.kernel().signature();
  const bool takes_boxed = signature == nullptr || signature->arguments[index]().kind() == TypeKind::Any;
  return op.is_built_in() && takes_boxed && declared.type.kind() == TypeKind::Tensor ? 2 * kCheckedWhenRun
                                                                                     : kImpossible;
}

int call_cost(const ir::Node& node, const Operator& op) {
  const Schema& schema = op.schema();
  if (!node.blocks.empty() || (!schema.variadic_arguments && node.inputs.size() > schema.arguments.size()) ||
      (!schema.variadic_returns && node.outputs.size() != schema.returns.size())) {
    return kImpossible;
  }
  int cost = schema.variadic_arguments ? kWidened : kExact;
  for (size_t index = 0; index < schema.arguments.size() && cost < kImpossible; ++index) {
    if (index < node.inputs.size()) {
      cost += argument_cost(node.inputs[index]->type, op, index);
    } else if (!schema.arguments[index].default_value) {
      return kImpossible;
    }
  }
  return cost;
}

bool is_mutable(const Value& value) {
  return value.is_tensor() || value.is_list() || value.is_dict() || value.is_object() ||
         (value.is_tuple() && std::ranges::any_of(value.items(), is_mutable));
}

/// Appends a node that gives `output` a fresh copy of `value` each time it runs.
void append_literal_copy(ir::Graph& graph, std::vector<ir::Node*>& nodes, const Value& value, ir::Variable* output) {
  ir::Node* original = nodes.emplace_back(graph.make_constant(value));
  original->outputs[0]->type = output->type;
  output->producer = nodes.emplace_back(graph.make_node("modelrun::copy_literal", original->outputs));
  output->producer->outputs = {output};
}

/// Appends nodes that report the missing operator, and define its outputs for the code that never follows.
void append_failure(ir::Graph& graph, std::vector<ir::Node*>& nodes, const ir::Node& node) {
  const std::string reason = why_unresolved(node);
  const std::string message =
      node.kind == kUnsupported ? reason
      : reason.empty() ? fmt::format("the operator {} is not registered{}", node.kind, advice_on_missing(node.kind))
                       : fmt::format("{}: {}", node.kind, reason);
  ir::Variable* text = nodes.emplace_back(graph.make_constant(message))->outputs[0];
  ir::Variable* none = nodes.emplace_back(graph.make_constant({}))->outputs[0];
  nodes.emplace_back(graph.make_node("prim::RaiseException", {text, none}))->location = node.location;
  for (ir::Variable* output : node.outputs) {
    output->producer = nodes.emplace_back(graph.make_node("prim::Uninitialized"));
    output->producer->outputs = {output};
  }
}

void link_block(ir::Graph& graph, ir::Block& block) {
  std::vector<ir::Node*> nodes;
  nodes.reserve(block.nodes.size());
  for (ir::Node* node : block.nodes) {
    if (node->kind == ir::kinds::kConstant) {
      if (const std::optional<Value> value = ir::constant_value(*node->outputs[0]); value && is_mutable(*value)) {
        append_literal_copy(graph, nodes, *value, node->outputs[0]);
        continue;
      }
    } else if (!is_structural(*node)) {
      const Operator* op = resolve_operator(*node);
      if (op == nullptr) {
        append_failure(graph, nodes, *node);
        continue;
      }
      node->overload = op->schema().overload;
      for (size_t index = node->inputs.size(); index < op->schema().arguments.size(); ++index) {
        const Argument& argument = op->schema().arguments[index];
        node->inputs.push_back(nodes.emplace_back(graph.make_constant(*argument.default_value))->outputs[0]);
      }
    }
    for (ir::Block* inner : node->blocks) link_block(graph, *inner);
    nodes.push_back(node);
  }
  block.nodes = std::move(nodes);
}

}  // namespace

bool is_structural(const ir::Node& node) {
  using namespace ir::kinds;
  constexpr std::string_view kStructural[] = {kConstant, kGetAttr,    kIf,           kLoop,
                                              kSetAttr,  kCallMethod, kCallFunction, kCreateObject};
  return std::ranges::find(kStructural, node.kind) != std::end(kStructural);
}

std::optional<int> passing_cost(const Type& actual, const Argument& declared) {
  const int cost = type_cost(actual, declared.type);
  if (cost < kImpossible) return cost;
  return declared.list_size && actual.kind() == TypeKind::Int ? std::optional(kConverted) : std::nullopt;
}

std::string why_unresolved(const ir::Node& node) {
  if (const NodeAttribute* reason = node.find_attribute("reason"); reason != nullptr && reason->value.is_string())
    return reason->value.to_string();
  if (find_overloads(node.kind).empty()) return "";
  std::vector<std::string> types;
  types.reserve(node.inputs.size());
  for (const ir::Variable* input : node.inputs) types.push_back(input->type.str());
  return fmt::format("no overload takes ({}) and has {} result(s)", fmt::join(types, ", "), node.outputs.size());
}

std::string_view advice_on_missing(std::string_view name) {
  if (name.starts_with("quantized::"))
    return "\nIt is a statically quantized model: convert it as it was before quantization, with --quantize.";
  if (name.starts_with("prepacked::"))
    return "\nIt is mobile-optimised: use the model as it was before optimize_for_mobile().";
  if (name.starts_with("aten::") || name.starts_with("prim::") || name.starts_with("modelrun::")) return "";
  return "\nLoad the library that defines a custom operator first: --load-ops LIBRARY on the command line, or "
         "load_ops() in C++ and Python.";
}

const Operator* resolve_operator(const ir::Node& node) {
  const Operator* best = nullptr;
  int best_cost = kImpossible;
  for (const Operator* candidate : find_overloads(node.kind)) {
    const int cost = call_cost(node, *candidate);
    const bool is_named = candidate->schema().overload == node.overload;
    if (cost >= kImpossible) continue;
    if (is_named && !node.overload.empty()) return candidate;
    if (cost < best_cost || (cost == best_cost && is_named)) {
      best = candidate;
      best_cost = cost;
    }
  }
  return best;
}

ir::Graph link_graph(const ir::Graph& stored) {
  ir::Graph linked = stored.clone();
  link_block(linked, linked.body());
  return linked;
}

const Operator* operator_of(const ir::Node& node) {
  if (is_structural(node)) return nullptr;
  for (const Operator* candidate : find_overloads(node.kind)) {
    if (candidate->schema().overload == node.overload) return candidate;
  }
  fail("there is no operator {} with the overload '{}'", node.kind, node.overload);
}

Site site_of(const ir::Node& node) {
  Site site{.attributes = node.attributes};
  for (const ir::Variable* input : node.inputs) site.argument_types.push_back(input->type);
  for (const ir::Variable* output : node.outputs) site.result_types.push_back(output->type);
  return site;
}

}  // namespace modelrun
