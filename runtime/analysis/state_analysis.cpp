#include "runtime/analysis/state_analysis.h"

#include <algorithm>

#include "runtime/analysis/aliases.h"
#include "runtime/passes/inline_calls.h"

namespace modelrun {
namespace {

constexpr int kMaxWeightDepth = 64;

using Identities = std::unordered_set<const RefCounted*>;

/// What one method was seen to do, before it is known what all the others write.
struct Observation {
  std::pair<size_t, const Routine*> method;
  /// The stored values that it uses as a whole, rather than to reach an attribute.
  std::vector<Value> used;
  bool uses_assigned_attributes;
  bool has_opaque_calls;
  bool writes_arguments;
  bool differentiates;
};

void collect_used(const ir::Block& block, const FlatFunction& flat, std::vector<Value>& used) {
  const auto use = [&](const ir::Variable* variable) {
    if (flat.stored[variable->id]) used.push_back(*flat.stored[variable->id]);
  };
  for (const ir::Node* node : block.nodes) {
    if (node->kind != ir::kinds::kGetAttr) std::ranges::for_each(node->inputs, use);
    for (const ir::Block* inner : node->blocks) collect_used(*inner, flat, used);
  }
  std::ranges::for_each(block.results, use);
}

Observation observe(const FlatFunction& flat, Identities& written, SettingFinder& settings) {
  const Aliases aliases(flat.graph, &flat.stored);
  settings.observe(flat, aliases);
  for (const RefCounted* identity : aliases.written_identities()) written.insert(identity);
  Observation seen{
      .uses_assigned_attributes = flat.uses_assigned_attributes,
      .has_opaque_calls = aliases.has_opaque_calls(),
      .writes_arguments = std::ranges::any_of(
          flat.graph.body().parameters,
          [&](const ir::Variable* parameter) { return !flat.stored[parameter->id] && aliases.is_written(parameter); }),
      .differentiates = aliases.has_opaque_calls() || differentiates(flat.graph)};
  collect_used(flat.graph.body(), flat, seen.used);
  return seen;
}

bool may_hold_object(const Type& type) {
  const TypeKind kind = type.kind();
  return kind == TypeKind::Class || kind == TypeKind::Function || kind == TypeKind::Any || kind == TypeKind::Variable ||
         std::ranges::any_of(type.elements(), may_hold_object);
}

/// A caller may hand back an object that is part of the state.
bool takes_objects(const Schema& schema) {
  return std::ranges::any_of(std::span(schema.arguments).subspan(1), may_hold_object, &Argument::type);
}

/// Whatever sits in an attribute that some method assigns may be reached through it and written.
void add_assigned_attributes(const Program& program, const Value& everything, Identities& written) {
  ValueList assigned;
  for_each_reachable(everything, [&](const Value& value) {
    if (!value.is_object()) return;
    const Object& object = value.to_object();
    for (size_t slot = 0; slot < object.slots.size(); ++slot) {
      if (!program.is_assigned(*object.type, object.type->attributes[slot].name)) continue;
      written.insert(&object);
      assigned.push_back(object.slots[slot]);
    }
  });
  const Value holder = Value::list(std::move(assigned));
  for_each_reachable(holder, [&](const Value& value) {
    if (memory_identity(value) != nullptr && value.identity() != holder.identity())
      written.insert(memory_identity(value));
  });
}

}  // namespace

StateAnalysis::StateAnalysis(const Program& program, const std::vector<NamedModule>& modules, const List& constants,
                             LiveValues live)
    : live_(std::move(live)), checked_write_count_(Storage::watched_write_count()) {
  analyze(program, modules, constants);
  Identities members;
  for (const auto& [identity, value] : read_only_) members.insert(identity);
  frozen_.emplace(std::move(members));
}

void StateAnalysis::analyze(const Program& program, const std::vector<NamedModule>& modules, const List& constants) {
  Identities written;
  std::vector<Observation> observations;
  SettingFinder settings(program);
  int64_t budget = kNodeBudget;
  for (size_t index = 0; index < modules.size() && budget > 0; ++index) {
    Object& module = *modules[index].object;
    for (const std::string& name : module.type->methods) {
      const Routine* method = program.find_method(*module.type, name);
      observations.push_back(
          observe(inline_calls(program, *method, &module, constants, live_, budget), written, settings));
      observations.back().method = {index, method};
    }
  }
  // What was not followed into may write the constants that it names.
  if (std::ranges::any_of(observations, &Observation::has_opaque_calls) && constants.size() > 0) {
    for (const auto& [name, routine] : program.routines())
      observe(inline_calls(program, routine, nullptr, constants, live_, budget), written, settings);
  }
  // A program too large to follow has no weights, and every method takes the lock.
  if (budget <= 0) return;

  const Value everything = Value::list({modules[0].object, Value::list(constants.items)});
  add_assigned_attributes(program, everything, written);
  written_ = written;
  for (const NamedModule& module : modules) settings.add_settings(*module.object, live_);
  for_each_reachable(everything, [&](const Value& value) { classify(value, written, 0); });
  // The lock covers whatever is not frozen, so that false types cannot leave anything unguarded.
  for_each_reachable(everything, [&](const Value& value) {
    const bool is_holder =
        value.identity() == everything.identity() || value.identity() == everything.items()[1].identity();
    if ((value.is_tensor() || value.is_list() || value.is_dict()) && !is_holder && !is_read_only(value))
      written.insert(memory_identity(value));
  });
  for (const Observation& seen : observations) {
    const bool may_reach_anything = seen.has_opaque_calls || takes_objects(seen.method.second->function().schema);
    bool uses_state = seen.uses_assigned_attributes || (may_reach_anything && !written.empty());
    if (!uses_state && !written.empty()) {
      for_each_reachable(Value(seen.used),
                         [&](const Value& value) { uses_state |= written.contains(memory_identity(value)); });
    }
    effects_[seen.method] = {
        .uses_state = uses_state, .writes_arguments = seen.writes_arguments, .differentiates = seen.differentiates};
  }
}

bool StateAnalysis::classify(const Value& value, const Identities& written, int depth) {
  if (is_read_only(value)) return true;
  const RefCounted* identity = memory_identity(value);
  // Entered as state first, which also ends the search at a container that holds itself.
  if (!state_.insert(identity).second) return false;
  bool read_only = !written.contains(identity) && !value.is_object() && !value.is_function() && !value.is_opaque() &&
                   depth < kMaxWeightDepth && !(value.is_tensor() && value.to_tensor().storage()->is_exposed());
  // A live tensor is guarded as a weight is. A live container is replaced by one that is not, so it needs the lock.
  const bool is_live = live_.identities.contains(identity);
  read_only = read_only && (value.is_tensor() || !is_live);
  for_each_part(value, [&](const Value& part) {
    read_only = read_only && classify(part, written, depth + 1) && is_foldable(part);
  });
  if (!read_only) return false;
  read_only_.emplace(identity, value);
  if (value.is_tensor()) {
    const Ref<Storage>& storage = value.to_tensor().storage();
    storage->watch();
    if (!is_live) weights_.push_back({storage, storage->version()});
  }
  return true;
}

bool StateAnalysis::is_read_only(const Value& value) const {
  const RefCounted* identity = memory_identity(value);
  return identity == nullptr || read_only_.contains(identity);
}

bool StateAnalysis::is_foldable(const Value& value) const {
  return is_read_only(value) && !live_.identities.contains(memory_identity(value));
}

bool StateAnalysis::is_written(const Value& value) const {
  if (is_read_only(value) || is_module(value)) return false;
  if (!written_) return true;
  bool found = false;
  for_each_reachable(value, [&](const Value& part) { found = found || written_->contains(memory_identity(part)); });
  return found;
}

std::unordered_set<const RefCounted*> StateAnalysis::changed_weights() const {
  Identities changed;
  for (const Weight& weight : weights_) {
    if (weight.has_changed()) changed.insert(weight.storage.get());
  }
  return changed;
}

MethodEffects StateAnalysis::effects(size_t module_index, const Routine& method) const {
  const auto found = effects_.find({module_index, &method});
  return found == effects_.end() ? MethodEffects() : found->second;
}

size_t StateAnalysis::weight_bytes() const {
  size_t bytes = 0;
  for (const Weight& weight : weights_) bytes += weight.storage->size();
  return bytes;
}

bool StateAnalysis::is_stale() const {
  if (frozen_->is_abandoned()) return true;
  const uint64_t count = Storage::watched_write_count();
  if (count == checked_write_count_.load(std::memory_order_relaxed)) return false;
  if (std::ranges::any_of(weights_, &Weight::has_changed)) return true;
  checked_write_count_.store(count, std::memory_order_relaxed);
  return false;
}

}  // namespace modelrun
