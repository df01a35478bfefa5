#include "runtime/passes/inline_calls.h"

#include <algorithm>

#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"
#include "runtime/module/stored_values.h"

namespace modelrun {
namespace {

/// Calls and blocks together. Passes recurse over blocks, so this bounds their stack.
constexpr int kMaxInliningDepth = 128;
/// Roughly what a node of one output takes, with its share of the passes' tables.
constexpr size_t kBytesPerNode = 256;

/// What a copy of `node` costs, in nodes. Its text counts too, since a package may make that as long as it likes.
int64_t cost_of(const ir::Node& node) {
  size_t bytes = node.kind.size() + node.overload.size();
  for (const NodeAttribute& attribute : node.attributes)
    bytes += sizeof(attribute) + attribute.name.size() + attribute.types.size() * sizeof(Type);
  for (const ir::Variable* output : node.outputs) bytes += output->name.size();
  for (const ir::Block* block : node.blocks) {
    bytes += block->results.size() * sizeof(ir::Variable*);
    for (const ir::Variable* parameter : block->parameters) bytes += parameter->name.size();
  }
  return static_cast<int64_t>(std::max<size_t>(node.inputs.size(), node.outputs.empty() ? 1 : 0) +
                              bytes / kBytesPerNode);
}

class Inliner {
 public:
  Inliner(const Program& program, const List& constants, const LiveValues& live, int64_t& budget)
      : program_(program), constants_(constants), live_(live), budget_(budget), first_budget_(budget) {}

  FlatFunction run(const Routine& routine, Object* self) {
    ir::Block& body = flat_.graph.body();
    for (const ir::Variable* parameter : routine.graph().body().parameters)
      flat_.graph.add_parameter(&body, parameter->type, parameter->name);
    if (self != nullptr) remember(body.parameters[0], Ref<Object>::share(*self), "");
    body.results = {expand(routine, body.parameters, nullptr, "", body.nodes)};
    flat_.stored.resize(flat_.graph.variable_count());
    return std::move(flat_);
  }

 private:
  /// One function being copied.
  struct Expansion {
    std::vector<ir::Variable*> copies;
    std::shared_ptr<const ir::Location> caller;
    std::string scope;
  };

  ir::Variable* expand(const Routine& routine, std::span<ir::Variable* const> arguments,
                       std::shared_ptr<const ir::Location> caller, std::string scope, std::vector<ir::Node*>& nodes) {
    const ir::Block& body = routine.graph().body();
    Expansion expansion{std::vector<ir::Variable*>(routine.graph().variable_count()), std::move(caller),
                        std::move(scope)};
    for (size_t index = 0; index < arguments.size(); ++index)
      expansion.copies[body.parameters[index]->id] = arguments[index];
    budget_ -= static_cast<int64_t>(expansion.copies.size()) + 1;
    active_.push_back(&routine);
    copy_nodes(body, expansion, nodes);
    active_.pop_back();
    return expansion.copies[body.results[0]->id];
  }

  static std::vector<ir::Variable*> copies_of(const std::vector<ir::Variable*>& variables, const Expansion& expansion) {
    std::vector<ir::Variable*> copies;
    copies.reserve(variables.size());
    for (const ir::Variable* variable : variables) copies.push_back(expansion.copies[variable->id]);
    return copies;
  }

  void copy_nodes(const ir::Block& block, Expansion& expansion, std::vector<ir::Node*>& nodes) {
    ++depth_;
    for (const ir::Node* node : block.nodes) {
      std::vector<ir::Variable*> inputs = copies_of(node->inputs, expansion);
      budget_ -= cost_of(*node);
      if (!copy_known_branch(*node, inputs, expansion, nodes) && !expand_call(*node, inputs, expansion, nodes)) {
        nodes.push_back(copy_node(*node, std::move(inputs), expansion));
      }
    }
    --depth_;
  }

  /// A branch on a flag of the module is settled here, so that writes on the other side do not count as writes.
  bool copy_known_branch(const ir::Node& node, const std::vector<ir::Variable*>& inputs, Expansion& expansion,
                         std::vector<ir::Node*>& nodes) {
    if (node.kind != ir::kinds::kIf) return false;
    const std::optional<Value> condition =
        stored(inputs[0]) != nullptr ? std::optional(*stored(inputs[0])) : ir::constant_value(*inputs[0]);
    if (!condition || !condition->is_bool()) return false;
    const size_t taken = condition->to_bool() ? 0 : 1;
    if (taken == node.blocks.size()) return true;
    copy_nodes(*node.blocks[taken], expansion, nodes);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      expansion.copies[node.outputs[index]->id] = expansion.copies[node.blocks[taken]->results[index]->id];
    }
    return true;
  }

  const Routine* callee_of(const ir::Node& node, const ir::Variable* target) const {
    if (node.kind == ir::kinds::kCallFunction) {
      const ir::Node* source = target->producer;
      const NodeAttribute* name =
          source != nullptr && source->kind == ir::kinds::kConstant ? source->find_attribute("name") : nullptr;
      return name != nullptr ? &program_.routine(name->value.to_string()) : nullptr;
    }
    const std::string& name = node.attribute("name").to_string();
    if (const Object* object = stored_object(target)) return program_.find_method(*object->type, name);
    // A script class has no subclasses. An interface has no functions of its own, so it is not found.
    if (target->type.kind() != TypeKind::Class) return nullptr;
    const auto found = program_.routines().find(target->type.name() + "." + name);
    return found == program_.routines().end() ? nullptr : &found->second;
  }

  bool expand_call(const ir::Node& node, const std::vector<ir::Variable*>& inputs, Expansion& expansion,
                   std::vector<ir::Node*>& nodes) {
    if (node.kind != ir::kinds::kCallMethod && node.kind != ir::kinds::kCallFunction) return false;
    const Routine* callee = callee_of(node, inputs[0]);
    const auto arguments = std::span(inputs).subspan(node.kind == ir::kinds::kCallFunction ? 1 : 0);
    if (callee == nullptr || callee->graph().body().parameters.size() != arguments.size() || budget_ <= 0 ||
        depth_ >= kMaxInliningDepth || is_recursive(callee, inputs[0])) {
      return false;
    }
    // Calls that each make two calls grow a small package into a vast graph.
    check_interrupt();
    check_memory((first_budget_ - budget_) * kBytesPerNode);
    const auto path = paths_.find(inputs[0]);
    expansion.copies[node.outputs[0]->id] = expand(*callee, arguments, locate(node, expansion),
                                                   path != paths_.end() ? path->second : expansion.scope, nodes);
    return true;
  }

  /// A class's method may appear again for a module further down, as one Sequential holds another, since that ends.
  bool is_recursive(const Routine* callee, const ir::Variable* target) const {
    const auto path = paths_.find(target);
    const auto allowed =
        path == paths_.end() ? 0 : std::ranges::count(path->second, '.') + (path->second.empty() ? 0 : 1);
    return std::ranges::count(active_, callee) > allowed;
  }

  std::shared_ptr<const ir::Location> locate(const ir::Node& node, const Expansion& expansion) {
    if ((!expansion.caller && expansion.scope.empty()) || budget_ <= 0) return node.location;
    ir::Location location = node.location ? *node.location : ir::Location();
    location.scope = join_path(expansion.scope, location.scope);
    location.caller = expansion.caller;
    budget_ -= static_cast<int64_t>((location.file.size() + location.scope.size()) / kBytesPerNode);
    return std::make_shared<const ir::Location>(std::move(location));
  }

  ir::Node* copy_node(const ir::Node& node, std::vector<ir::Variable*> inputs, Expansion& expansion) {
    ir::Graph& graph = flat_.graph;
    ir::Node* copy = graph.make_node(node.kind, std::move(inputs));
    copy->overload = node.overload;
    copy->attributes = node.attributes;
    if (node.kind != ir::kinds::kConstant) copy->location = locate(node, expansion);
    for (const ir::Block* block : node.blocks) {
      ir::Block* inner = copy->blocks.emplace_back(graph.make_block());
      for (const ir::Variable* parameter : block->parameters) {
        expansion.copies[parameter->id] = graph.add_parameter(inner, parameter->type, parameter->name);
      }
      copy_nodes(*block, expansion, inner->nodes);
      inner->results = copies_of(block->results, expansion);
    }
    for (const ir::Variable* output : node.outputs)
      expansion.copies[output->id] = graph.add_output(copy, output->type, output->name);
    follow_stored_value(*copy);
    return copy;
  }

  void follow_stored_value(const ir::Node& node) {
    if (const NodeAttribute* pool = node.kind == ir::kinds::kConstant ? node.find_attribute("pool") : nullptr) {
      return remember(node.outputs[0], constants_[pool->value.to_int()], std::nullopt);
    }
    if (node.kind != ir::kinds::kGetAttr && node.kind != ir::kinds::kSetAttr) return;
    const Object* object = stored_object(node.inputs[0]);
    if (object == nullptr) return;
    const std::string& name = node.attribute("name").to_string();
    const std::optional<size_t> slot = program_.find_slot(*object->type, name);
    if (node.kind == ir::kinds::kSetAttr || !slot || program_.is_assigned(*object->type, name)) {
      flat_.uses_assigned_attributes = true;
      return;
    }
    if (memory_identity(object->slots[*slot]) == nullptr && live_.contains(*object, *slot)) return;
    const auto parent = paths_.find(node.inputs[0]);
    const bool is_child = parent != paths_.end() && is_module(object->slots[*slot]);
    remember(node.outputs[0], object->slots[*slot],
             is_child ? std::optional(join_path(parent->second, name)) : std::nullopt);
  }

  void remember(const ir::Variable* variable, Value value, std::optional<std::string> path) {
    flat_.stored.resize(flat_.graph.variable_count());
    flat_.stored[variable->id] = std::move(value);
    if (!path || budget_ <= 0) return;
    budget_ -= static_cast<int64_t>(path->size() / kBytesPerNode);
    paths_.emplace(variable, std::move(*path));
  }

  const Value* stored(const ir::Variable* variable) const {
    return variable->id < flat_.stored.size() && flat_.stored[variable->id] ? &*flat_.stored[variable->id] : nullptr;
  }

  const Object* stored_object(const ir::Variable* variable) const {
    const Value* value = stored(variable);
    return value != nullptr && value->is_object() ? &value->to_object() : nullptr;
  }

  const Program& program_;
  const List& constants_;
  const LiveValues& live_;
  int64_t& budget_;
  const int64_t first_budget_;
  FlatFunction flat_;
  /// The submodule that a variable holds, as a path below `self`.
  std::unordered_map<const ir::Variable*, std::string> paths_;
  std::vector<const Routine*> active_;
  int depth_ = 0;
};

}  // namespace

FlatFunction inline_calls(const Program& program, const Routine& routine, Object* self, const List& constants,
                          const LiveValues& live, int64_t& node_budget) {
  return Inliner(program, constants, live, node_budget).run(routine, self);
}

}  // namespace modelrun
