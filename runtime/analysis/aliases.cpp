#include "runtime/analysis/aliases.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/analysis/control_flow.h"
#include "runtime/module/stored_values.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

/// Past these, a query answers "may", which keeps a pass linear on any graph.
constexpr size_t kMaxVerticesSearched = 512;
constexpr size_t kMaxWritesSearched = 512;

bool is_fixed_composite(const Type& type) {
  return type.kind() == TypeKind::Optional || type.kind() == TypeKind::Tuple || type.kind() == TypeKind::Union;
}

/// Whether a value of the type is, or holds, something whose items can be replaced.
bool has_mutable_items(const Type& type) {
  if (is_fixed_composite(type)) return std::ranges::any_of(type.elements(), has_mutable_items);
  return type.kind() != TypeKind::Tensor && !is_immutable(type);
}

bool mentions(const Type& type, TypeKind kind) {
  return type.kind() == kind ||
         std::ranges::any_of(type.elements(), [&](const Type& part) { return mentions(part, kind); });
}

bool mentions(const Schema& schema, TypeKind kind) {
  return std::ranges::any_of(schema.arguments, [&](const Argument& argument) { return mentions(argument.type, kind); });
}

}  // namespace

bool is_immutable(const Type& type) {
  if (is_fixed_composite(type)) return std::ranges::all_of(type.elements(), is_immutable);
  return type.kind() >= TypeKind::None && type.kind() <= TypeKind::Device;
}

Aliases::Aliases(const ir::Graph& graph, const std::vector<std::optional<Value>>* stored)
    : stored_(stored), edges_(graph.variable_count()), marks_(graph.variable_count()), outside_(add_vertex()) {
  for (const ir::Variable* parameter : graph.body().parameters) edges_[parameter->id].push_back(outside_);
  add_block(graph.body(), std::nullopt);
  for (const ir::Variable* result : graph.body().results) {
    const size_t vertex = whole(result);
    marks_[vertex] |= kEscapes;
  }
  propagate();
}

size_t Aliases::add_vertex() {
  edges_.emplace_back();
  marks_.push_back(0);
  return edges_.size() - 1;
}

size_t Aliases::vertex_of_stored(const Value& value) {
  std::vector<std::pair<Value, size_t>> pending;
  const auto vertex_of = [&](const Value& part) {
    const auto [entry, added] = stored_vertices_.try_emplace(memory_identity(part), edges_.size());
    if (added) pending.emplace_back(part, add_vertex());
    return entry->second;
  };
  const size_t first = vertex_of(value);
  while (!pending.empty()) {
    const std::pair<Value, size_t> container = std::move(pending.back());
    pending.pop_back();
    for_each_part(container.first, [&](const Value& part) {
      if (memory_identity(part) == nullptr) return;
      const size_t inner = vertex_of(part);
      edges_[container.second].push_back(inner);
    });
  }
  return first;
}

/// The variable's vertex. One that holds a stored value is tied to it only here, when it is used as a whole, so that
/// reading one attribute of a module does not involve all the others.
size_t Aliases::whole(const ir::Variable* variable) {
  const size_t vertex = variable->id;
  if (stored_ != nullptr && (*stored_)[vertex] && memory_identity(*(*stored_)[vertex]) != nullptr) {
    const size_t target = vertex_of_stored(*(*stored_)[vertex]);
    if (edges_[vertex].empty() || edges_[vertex].back() != target) edges_[vertex].push_back(target);
  }
  return vertex;
}

void Aliases::flow(const ir::Variable* from, const ir::Variable* into) {
  if (is_immutable(from->type) || is_immutable(into->type)) return;
  const size_t source = whole(from);
  const size_t destination = whole(into);
  edges_[destination].push_back(source);
  // What is later put into either container may come out of the other.
  if (has_mutable_items(from->type) && has_mutable_items(into->type)) edges_[source].push_back(destination);
}

void Aliases::write(const ir::Variable* variable, uint8_t marks) {
  const size_t vertex = whole(variable);
  marks_[vertex] |= marks;
  writes_.push_back({spans_.size() - 1, vertex});
}

void Aliases::add_block(const ir::Block& block, std::optional<size_t> loop_start) {
  for (const ir::Node* node : block.nodes) {
    const size_t position = spans_.size();
    spans_.emplace(node, Span{position, loop_start.value_or(position)});
    if (const Operator* op = operator_of(*node)) {
      add_operator(*node, *op);
    } else if (node->kind == ir::kinds::kIf || node->kind == ir::kinds::kLoop) {
      const bool opens_loop = !loop_start && node->kind == ir::kinds::kLoop;
      for (const ir::Block* inner : node->blocks) add_block(*inner, opens_loop ? position : loop_start);
      for_each_handover(*node, [this](const ir::Variable* from, const ir::Variable* into) { flow(from, into); });
    } else if (node->kind == ir::kinds::kGetAttr || node->kind == ir::kinds::kSetAttr) {
      add_attribute_access(*node);
    } else if (node->kind == ir::kinds::kCallMethod || node->kind == ir::kinds::kCallFunction) {
      add_opaque_call(*node);
    } else if (stored_ == nullptr && node->kind == ir::kinds::kConstant && node->find_attribute("pool") != nullptr) {
      edges_[node->outputs[0]->id].push_back(outside_);
    }
  }
}

void Aliases::add_operator(const ir::Node& node, const Operator& op) {
  const Schema& schema = op.schema();
  if (mentions(schema, TypeKind::Function)) return add_opaque_call(node);
  if (node.kind == "modelrun::copy_literal") return;
  const bool mixes_all = op.may_alias() || schema.variadic_arguments || schema.variadic_returns ||
                         mentions(schema, TypeKind::Any) || mentions(schema, TypeKind::Variable);
  // A fused operator takes packed weights as Any, and that alone does not make its tensor a view of them.
  const auto is_marked = [&](const std::vector<Argument>& declared, size_t index) {
    if (index >= declared.size() || op.may_alias() || !declared[index].alias.empty()) return true;
    return mixes_all && (&declared == &schema.arguments || declared[index].type.kind() != TypeKind::Tensor);
  };
  for (size_t result = 0; result < node.outputs.size(); ++result) {
    if (!is_marked(schema.returns, result)) continue;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (is_marked(schema.arguments, index)) flow(node.inputs[index], node.outputs[result]);
    }
  }
  add_operator_writes(node, op);
}

void Aliases::add_operator_writes(const ir::Node& node, const Operator& op) {
  for (size_t index = 0; index < op.schema().arguments.size(); ++index) {
    const Argument& declared = op.schema().arguments[index];
    const ir::Variable* input = node.inputs[index];
    // Drawing from a generator advances it, although no schema says so.
    if (mentions(declared.type, TypeKind::Generator) && !is_immutable(input->type)) write(input, kItemsWritten);
    if (!declared.is_written()) continue;
    const bool is_container = has_mutable_items(declared.type);
    // A container may be the caller's or the module's, so what goes into it escapes.
    write(input, (is_container ? kItemsWritten | kEscapes : 0) |
                     (mentions(declared.type, TypeKind::Tensor) ? kElementsWritten : 0));
    if (!is_container && !op.may_alias()) continue;
    for (const ir::Variable* other : node.inputs) flow(other, input);
  }
}

void Aliases::add_attribute_access(const ir::Node& node) {
  const ir::Variable* object = node.inputs[0];
  const bool is_known = stored_ != nullptr && (*stored_)[object->id];
  if (node.kind == ir::kinds::kGetAttr) {
    const ir::Variable* output = node.outputs[0];
    if (!is_known) return flow(object, output);
    // Otherwise it is an attribute that is assigned somewhere, whose contents count as written already.
    if (!(*stored_)[output->id]) edges_[output->id].push_back(outside_);
  } else if (!is_known) {
    write(object, kItemsWritten | kEscapes);
    flow(node.inputs[1], object);
  } else if (!is_immutable(node.inputs[1]->type)) {
    // Any method may write what the module now holds.
    write(node.inputs[1], kWritten | kEscapes);
  }
}

void Aliases::add_opaque_call(const ir::Node& node) {
  has_opaque_calls_ = true;
  const size_t everything = add_vertex();
  marks_[everything] = kWritten | kEscapes;
  writes_.push_back({spans_.size() - 1, everything});
  if (stored_ == nullptr) edges_[everything].push_back(outside_);
  for (const auto* variables : {&node.inputs, &node.outputs}) {
    for (const ir::Variable* variable : *variables) {
      if (is_immutable(variable->type)) continue;
      const size_t vertex = whole(variable);
      edges_[everything].push_back(vertex);
      if (variables == &node.outputs || has_mutable_items(variable->type)) edges_[vertex].push_back(everything);
    }
  }
}

void Aliases::propagate() {
  const auto spread = [](std::vector<uint8_t>& marks, const std::vector<std::vector<size_t>>& edges) {
    std::vector<size_t> pending;
    for (size_t vertex = 0; vertex < marks.size(); ++vertex) {
      if (marks[vertex] != 0) pending.push_back(vertex);
    }
    while (!pending.empty()) {
      const size_t vertex = pending.back();
      pending.pop_back();
      for (const size_t next : edges[vertex]) {
        if ((marks[vertex] & ~marks[next]) == 0) continue;
        marks[next] |= marks[vertex];
        pending.push_back(next);
      }
    }
  };
  spread(marks_, edges_);
  std::vector<std::vector<size_t>> reversed(edges_.size());
  for (size_t vertex = 0; vertex < edges_.size(); ++vertex) {
    for (const size_t next : edges_[vertex]) reversed[next].push_back(vertex);
  }
  seen_ = marks_;
  spread(seen_, reversed);
}

bool Aliases::shares_memory(size_t a, size_t b) const {
  const auto reach = [&](size_t start, std::unordered_set<size_t>& reached) {
    std::vector<size_t> pending{start};
    reached.insert(start);
    while (!pending.empty()) {
      const size_t vertex = pending.back();
      pending.pop_back();
      for (const size_t next : edges_[vertex]) {
        if (reached.size() == kMaxVerticesSearched) return false;
        if (reached.insert(next).second) pending.push_back(next);
      }
    }
    return true;
  };
  std::unordered_set<size_t> from_a;
  std::unordered_set<size_t> from_b;
  return !reach(a, from_a) || !reach(b, from_b) ||
         std::ranges::any_of(from_a, [&](size_t vertex) { return from_b.contains(vertex); });
}

bool Aliases::is_written(const ir::Variable* variable) const {
  if (is_immutable(variable->type)) return false;
  return (seen_[variable->id] & (has_mutable_items(variable->type) ? kWritten : kElementsWritten)) != 0;
}

bool Aliases::escapes(const ir::Variable* variable) const {
  return !is_immutable(variable->type) && (marks_[variable->id] & kEscapes) != 0;
}

bool Aliases::is_written_in(const ir::Variable* variable, size_t after, size_t before) const {
  if (!is_written(variable)) return false;
  const auto first = std::ranges::upper_bound(writes_, after, {}, &Write::position);
  const auto last = std::max(first, std::ranges::lower_bound(writes_, before, {}, &Write::position));
  return static_cast<size_t>(last - first) > kMaxWritesSearched ||
         std::any_of(first, last, [&](const Write& write) { return shares_memory(write.vertex, variable->id); });
}

bool Aliases::is_written_between(const ir::Variable* variable, const ir::Node* first, const ir::Node* last) const {
  return is_written_in(variable, spans_.at(first).position, spans_.at(last).position);
}

bool Aliases::is_written_after(const ir::Variable* variable, const ir::Node* node) const {
  return is_written_in(variable, spans_.at(node).loop_start, SIZE_MAX);
}

std::vector<const RefCounted*> Aliases::written_identities() const {
  std::vector<const RefCounted*> written;
  for (const auto& [identity, vertex] : stored_vertices_) {
    const bool is_storage = dynamic_cast<const Storage*>(identity) != nullptr;
    if ((marks_[vertex] & (is_storage ? kElementsWritten : kItemsWritten)) != 0) written.push_back(identity);
  }
  return written;
}

}  // namespace modelrun
