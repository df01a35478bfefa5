#include "runtime/analysis/live_values.h"

#include <algorithm>

#include "runtime/analysis/aliases.h"
#include "runtime/module/stored_values.h"
#include "runtime/passes/inline_calls.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

/// Fewer than a normalisation layer has channels.
constexpr size_t kMaxSettingBytes = 32;

/// What a variable's value comes from. One that has several sources counts as the last of them.
enum class Source : uint8_t { Settings, Weights, Call };

bool may_be_setting(const Object& owner, size_t slot) {
  const Value& value = owner.slots[slot];
  const Class::Role role = owner.type->attributes[slot].role;
  if (role == Class::Role::Plain) return value.is_double();
  return role == Class::Role::Buffer && value.is_tensor() && is_floating(value.to_tensor().dtype()) &&
         value.to_tensor().storage()->size() <= kMaxSettingBytes;
}

bool holds_tensors(const Value& value) {
  return value.is_tensor() ||
         ((value.is_list() || value.is_tuple()) && std::ranges::any_of(value.items(), &Value::is_tensor));
}

}  // namespace

void LiveValues::add(const Object& owner, size_t slot) {
  if (const RefCounted* identity = memory_identity(owner.slots[slot])) {
    identities.insert(identity);
  } else {
    slots.emplace(owner.type.get(), slot);
  }
}

bool LiveValues::contains(const Object& owner, size_t slot) const {
  const RefCounted* identity = memory_identity(owner.slots[slot]);
  return identity != nullptr ? identities.contains(identity) : slots.contains({owner.type.get(), slot});
}

void SettingFinder::observe(const FlatFunction& flat, const Aliases& aliases) {
  std::vector<Source> sources(flat.graph.variable_count(), Source::Call);
  std::vector<const ir::Node*> nodes;
  std::map<size_t, std::pair<const Object*, size_t>> settings;
  for_each_node(flat.graph.body(), [&](const ir::Node* node) {
    nodes.push_back(node);
    Source source = node->blocks.empty() ? Source::Settings : Source::Call;
    for (const ir::Variable* input : node->inputs) source = std::max(source, sources[input->id]);
    for (const ir::Variable* output : node->outputs) sources[output->id] = source;
    if (node->outputs.size() != 1) return;
    const size_t id = node->outputs[0]->id;
    const std::optional<Value>& stored = flat.stored[id];
    if (!stored || stored->is_object() || aliases.is_written(node->outputs[0])) return;
    sources[id] = holds_tensors(*stored) ? Source::Weights : Source::Settings;
    if (node->kind != ir::kinds::kGetAttr) return;
    const Object& owner = flat.stored[node->inputs[0]->id]->to_object();
    const std::optional<size_t> slot = program_.find_slot(*owner.type, node->attribute("name").to_string());
    if (!slot || !may_be_setting(owner, *slot)) return;
    sources[id] = Source::Settings;
    settings.emplace(id, std::pair(&owner, *slot));
  });
  if (settings.empty()) return;

  std::vector<bool> meets_weight(sources.size());
  const auto is_weight = [&](const ir::Variable* variable) { return sources[variable->id] == Source::Weights; };
  const auto leads_to_weight = [&](const ir::Variable* variable) {
    return sources[variable->id] == Source::Settings && meets_weight[variable->id];
  };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of((*node)->inputs, is_weight) && std::ranges::none_of((*node)->outputs, leads_to_weight))
      continue;
    for (const ir::Variable* input : (*node)->inputs) meets_weight[input->id] = true;
  }
  for (const auto& [id, setting] : settings) {
    if (meets_weight[id]) folded_.add(*setting.first, setting.second);
  }
}

void SettingFinder::add_settings(const Object& module, LiveValues& live) const {
  for (size_t slot = 0; slot < module.slots.size(); ++slot) {
    if (!program_.is_assigned(*module.type, module.type->attributes[slot].name) && may_be_setting(module, slot) &&
        !folded_.contains(module, slot))
      live.add(module, slot);
  }
}

}  // namespace modelrun
