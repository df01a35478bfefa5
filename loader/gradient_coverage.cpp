#include <modelrun/gradient_coverage.h>
#include <modelrun/module.h>

#include <algorithm>

#include "core/autograd/formulas.h"
#include "runtime/module/program.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

using Kind = autograd::Rule::Kind;

bool may_hold_tensors(const Type& type) {
  return type.kind() == TypeKind::Tensor || type.kind() == TypeKind::Class || type.kind() == TypeKind::Any ||
         std::ranges::any_of(type.elements(), may_hold_tensors);
}

bool stops_gradients(const ir::Node& node, const Operator& op) {
  const autograd::Rule* rule = op.is_built_in() ? autograd::find_rule(op) : nullptr;
  if (rule != nullptr &&
      (rule->kind == Kind::Constant || rule->kind == Kind::Discrete || rule->kind == Kind::Undefined))
    return true;
  const std::vector<Argument>& arguments = op.schema().arguments;
  const auto dtype = static_cast<size_t>(std::ranges::find(arguments, "dtype", &Argument::name) - arguments.begin());
  const std::optional<Value> value = dtype < arguments.size() ? ir::constant_value(*node.inputs[dtype]) : std::nullopt;
  return op.is_built_in() && value && value->is_int() && !autograd::is_differentiable(value->to_dtype());
}

/// Which variables are computed from which, whatever the order of the nodes. A container stands for all its items.
class DataFlow {
 public:
  explicit DataFlow(const ir::Graph& graph) : forward_(graph.variable_count()), backward_(graph.variable_count()) {
    for_each_node(graph.body(), [&](const ir::Node* node) { add(*node); });
    is_marked_ = reach(marked_, forward_);
    is_needed_ = reach(differentiated_, backward_);
  }

  bool carries_gradient(const ir::Node& node) const {
    return std::ranges::any_of(node.inputs, [&](const ir::Variable* each) { return is_marked_[each->id]; }) &&
           std::ranges::any_of(node.outputs, [&](const ir::Variable* each) { return is_needed_[each->id]; });
  }

 private:
  using Edges = std::vector<std::vector<size_t>>;

  static std::vector<bool> reach(std::vector<size_t> pending, const Edges& edges) {
    std::vector<bool> reached(edges.size());
    while (!pending.empty()) {
      const size_t variable = pending.back();
      pending.pop_back();
      if (!reached[variable]) pending.insert(pending.end(), edges[variable].begin(), edges[variable].end());
      reached[variable] = true;
    }
    return reached;
  }

  void flow(const ir::Variable* from, const ir::Variable* into) {
    if (!may_hold_tensors(from->type) || !may_hold_tensors(into->type)) return;
    forward_[from->id].push_back(into->id);
    backward_[into->id].push_back(from->id);
  }

  /// A write to a view, or to an item, is a write to what it came from.
  void for_each_owner(const ir::Variable* variable, FunctionRef<void(const ir::Variable*)> visit) {
    for (visit(variable); variable->producer != nullptr; visit(variable)) {
      const Operator* op = operator_of(*variable->producer);
      if (op == nullptr || variable->producer->inputs.empty() || op->schema().returns.empty()) return;
      if (op->schema().returns[0].alias.empty()) return;
      variable = variable->producer->inputs[0];
    }
  }

  void add_blocks(const ir::Node& node) {
    const bool is_loop = node.kind == ir::kinds::kLoop;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      for (const ir::Block* block : node.blocks) flow(block->results[index + (is_loop ? 1 : 0)], node.outputs[index]);
      if (!is_loop) continue;
      flow(node.inputs[index + 2], node.outputs[index]);
      flow(node.outputs[index], node.blocks[0]->parameters[index + 1]);
    }
  }

  void add(const ir::Node& node) {
    if (!node.blocks.empty()) return add_blocks(node);
    if (node.kind == "aten::requires_grad_")
      for_each_owner(node.inputs[0], [&](const ir::Variable* owner) { marked_.push_back(owner->id); });
    if (node.kind == "aten::grad" || node.kind == "aten::backward") differentiated_.push_back(node.inputs[0]->id);
    const Operator* op = operator_of(node);
    if (op != nullptr && stops_gradients(node, *op)) return;
    for (const ir::Variable* input : node.inputs) {
      for (const ir::Variable* output : node.outputs) flow(input, output);
      if (op != nullptr && (op->written_arguments() & 1U) != 0)
        for_each_owner(node.inputs[0], [&](const ir::Variable* owner) { flow(input, owner); });
    }
  }

  Edges forward_;
  Edges backward_;
  std::vector<size_t> marked_;
  std::vector<size_t> differentiated_;
  std::vector<bool> is_marked_;
  std::vector<bool> is_needed_;
};

/// The gradient of a view follows from its strides.
bool is_view(const Schema& schema) {
  return !schema.returns.empty() && !schema.returns[0].alias.empty() &&
         std::ranges::none_of(schema.arguments, &Argument::is_written);
}

}  // namespace

bool has_gradient(const Operator& op) {
  if (!op.is_built_in()) return op.gradient() != nullptr;
  const autograd::Rule* rule = autograd::find_rule(op);
  return rule != nullptr ? rule->kind != Kind::Undefined : op.gradient() != nullptr || is_view(op.schema());
}

std::vector<MissingOperator> find_missing_gradients(const Package& package) {
  if (std::ranges::none_of(package.functions, [](const auto& entry) { return differentiates(entry.second->graph); }))
    return {};
  const Module module = load(package);
  std::vector<MissingOperator> missing;
  for (const std::string& method : module.method_names()) {
    // Calls are inlined there, and the branches that the module's settings rule out are gone.
    const ir::Graph graph = module.optimized_graph(method);
    const DataFlow flow(graph);
    for_each_node(graph.body(), [&](const ir::Node* node) {
      const Operator* op = operator_of(*node);
      if (op == nullptr || has_gradient(*op) || stops_gradients(*node, *op) || !flow.carries_gradient(*node)) return;
      const std::string name = op->schema().full_name();
      if (std::ranges::find(missing, name, &MissingOperator::name) == missing.end())
        missing.push_back({.name = name, .location = node->location});
    });
  }
  return missing;
}

}  // namespace modelrun
