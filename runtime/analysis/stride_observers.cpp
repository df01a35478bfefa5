#include "runtime/analysis/stride_observers.h"

#include <algorithm>

#include "runtime/analysis/control_flow.h"
#include "runtime/passes/rewriter.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

/// Null if the operator has none.
const ir::Variable* argument_named(const ir::Node& node, const Operator& op, std::string_view name) {
  const std::vector<Argument>& arguments = op.schema().arguments;
  const size_t index = std::ranges::find(arguments, name, &Argument::name) - arguments.begin();
  return index < arguments.size() ? node.inputs[index] : nullptr;
}

bool passes_argument(const ir::Node& node, const Operator& op, std::string_view name) {
  const ir::Variable* argument = argument_named(node, op, name);
  return argument != nullptr && !is_constant(argument, Value());
}

bool is_tensor(const ir::Variable* variable) { return variable->type.kind() == TypeKind::Tensor; }

bool reads_strides(const ir::Node& node, const Operator& op) {
  const auto is_function = [](const Argument& argument) { return argument.type.kind() == TypeKind::Function; };
  // Random operators draw in the order of memory.
  const bool may_draw = !op.is_pure() && std::ranges::any_of(node.outputs, is_tensor);
  return !op.is_built_in() || may_draw || std::ranges::any_of(op.schema().arguments, is_function) ||
         (node.kind == "aten::_assert_tensor_metadata" && passes_argument(node, op, "stride")) ||
         op.has(Trait::ReadsStrides);
}

/// Whether the call names the memory format of its result.
bool chooses_format(const ir::Node& node, const Operator& op) {
  const ir::Variable* format = argument_named(node, op, "memory_format");
  const std::optional<Value> code = format != nullptr ? ir::constant_value(*format) : std::nullopt;
  return code && code->is_int() && code->to_int() != static_cast<int64_t>(MemoryFormat::Preserve);
}

bool makes_view(const ir::Node& node) {
  const Operator* op = operator_of(node);
  return op != nullptr && op->written_arguments() == 0 && !op->has(Trait::SpansDevices) &&
         std::ranges::any_of(op->schema().returns, [](const Argument& result) { return !result.alias.empty(); });
}

std::vector<bool> reachable(const std::vector<std::vector<size_t>>& edges, std::vector<size_t> pending) {
  std::vector<bool> reached(edges.size());
  while (!pending.empty()) {
    const size_t vertex = pending.back();
    pending.pop_back();
    if (reached[vertex]) continue;
    reached[vertex] = true;
    pending.insert(pending.end(), edges[vertex].begin(), edges[vertex].end());
  }
  return reached;
}

}  // namespace

StrideObservers::StrideObservers(const ir::Graph& graph, const Aliases& aliases)
    : aliases_(aliases), inserted_(graph.variable_count()), sources_(inserted_ + 1), targets_(inserted_ + 1) {
  for_each_node(graph.body(), [&](const ir::Node* node) {
    add_node(*node);
    for (const ir::Variable* output : node->outputs) {
      if (!is_tensor(output) && !is_immutable(output->type) && aliases_.is_written(output)) link(inserted_, output->id);
    }
  });
  observed_ = reachable(sources_, std::move(read_));
}

std::vector<bool> StrideObservers::followers(std::vector<size_t> origins) const {
  return reachable(targets_, std::move(origins));
}

void StrideObservers::add_node(const ir::Node& node) {
  if (const Operator* op = operator_of(node)) {
    add_operator(node, *op);
  } else if (!node.blocks.empty()) {
    for_each_handover(node, [this](const ir::Variable* from, const ir::Variable* into) { flow(from, into); });
  } else if (node.kind != ir::kinds::kGetAttr) {
    // Other methods may do anything with what they are given, or find in an attribute.
    for (const ir::Variable* input : node.inputs) observe(input);
  }
}

void StrideObservers::add_operator(const ir::Node& node, const Operator& op) {
  const bool may_view =
      op.has(Trait::ViewsOrCopies) || (node.kind == "aten::to" && passes_argument(node, op, "memory_format"));
  const bool writes_first = (op.written_arguments() & 1U) != 0;
  const bool inserts = writes_first && !is_tensor(node.inputs[0]);
  if (reads_strides(node, op) || (may_view && aliases_.is_written_after(node.outputs[0], &node)) ||
      (inserts && !makes_container(node.inputs[0]->producer))) {
    for (const ir::Variable* input : node.inputs) observe(input);
  }
  for (size_t index = 1; inserts && index < node.inputs.size(); ++index) link(node.inputs[index]->id, inserted_);
  if (op.has(Trait::SetsStrides) || chooses_format(node, op)) return;
  const std::span<ir::Variable* const> sources = std::span(node.inputs).first(writes_first ? 1 : node.inputs.size());
  // Going through the first result keeps the edges as few as the operands and results together.
  const ir::Variable* first = nullptr;
  for (const ir::Variable* output : node.outputs) {
    if (is_immutable(output->type)) continue;
    if (first != nullptr) {
      flow(first, output);
      continue;
    }
    first = output;
    for (const ir::Variable* input : sources) flow(input, output);
  }
}

void StrideObservers::flow(const ir::Variable* from, const ir::Variable* into) {
  if (!is_immutable(from->type)) link(from->id, into->id);
}

void StrideObservers::link(size_t from, size_t into) {
  sources_[into].push_back(from);
  targets_[from].push_back(into);
}

void StrideObservers::observe(const ir::Variable* variable) {
  if (!is_immutable(variable->type)) read_.push_back(variable->id);
}

bool makes_container(const ir::Node* node) {
  return node != nullptr && node->kind.starts_with("prim::") && node->kind.ends_with("Construct");
}

std::unordered_set<const ir::Variable*> nearly_returned(const ir::Graph& graph) {
  const auto is_computed = [](const ir::Variable* input) {
    return is_tensor(input) && !constant_tensor(input).defined();
  };
  std::unordered_set<const ir::Variable*> found;
  std::vector<const ir::Variable*> pending(graph.body().results.begin(), graph.body().results.end());
  while (!pending.empty()) {
    const ir::Variable* variable = pending.back();
    pending.pop_back();
    const ir::Node* node = variable->producer;
    if (!found.insert(variable).second || node == nullptr) continue;
    if (makes_container(node)) {
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    } else if (std::ranges::count_if(node->inputs, is_computed) == 1 && !has_trait(node, Trait::SetsStrides) &&
               !has_trait(node, Trait::Convolves) && !makes_view(*node)) {
      pending.push_back(*std::ranges::find_if(node->inputs, is_computed));
    }
  }
  return found;
}

}  // namespace modelrun
