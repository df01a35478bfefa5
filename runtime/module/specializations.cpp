#include "runtime/module/specializations.h"

#include <modelrun/grad_mode.h>

#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"
#include "runtime/passes/inline_calls.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

/// Preparing may take this much beyond the call's own limit, for graphs, folded constants and packed weights.
size_t preparation_limit(size_t weight_bytes) {
  constexpr size_t kBase = size_t{256} << 20U;
  const CallOptions* options = current_context().options;
  if (options == nullptr || !options->memory_limit) return default_memory_limit() + weight_bytes;
  return std::min(*options->memory_limit, SIZE_MAX / 2) + kBase + 16 * weight_bytes;
}

StateAnalysis analyze_state(const Program& program, const std::vector<NamedModule>& modules, const List& constants,
                            LiveValues live) {
  const MemoryLimitScope limit(preparation_limit(0));
  return {program, modules, constants, std::move(live)};
}

/// Turns each read of a weight into a constant.
void freeze_weights(ir::Block& block, FlatFunction& flat, const StateAnalysis& state) {
  for (ir::Node*& node : block.nodes) {
    for (ir::Block* inner : node->blocks) freeze_weights(*inner, flat, state);
    if (node->outputs.size() != 1) continue;
    const std::optional<Value>& value = flat.stored[node->outputs[0]->id];
    if (value && state.is_foldable(*value)) node = redefine_as_constant(flat.graph, node->outputs[0], *value);
  }
}

std::unordered_set<const RefCounted*> watch_constants(const Code& code) {
  std::unordered_set<const RefCounted*> identities;
  const Value holder(code.constants);
  for_each_reachable(holder, [&](const Value& value) {
    if (value.is_tensor()) value.to_tensor().storage()->watch();
    if (value.is_tensor() || value.is_list() || value.is_dict()) identities.insert(memory_identity(value));
  });
  identities.erase(holder.identity());
  return identities;
}

}  // namespace

Specializations::Specializations(const Program& program, const std::vector<NamedModule>& modules, const List& constants,
                                 LiveValues live)
    : program_(program), state_(analyze_state(program, modules, constants, std::move(live))) {
  for (size_t index = 0; index < modules.size(); ++index) {
    const Class& type = *modules[index].object->type;
    for (const std::string& name : type.methods) {
      const Routine* routine = program.find_method(type, name);
      methods_[{index, routine}].effects = state_.effects(index, *routine);
    }
  }
}

Specializations::Method& Specializations::method(size_t module_index, const Routine& routine) {
  return methods_.at({module_index, &routine});
}

const Specialization& Specializations::optimized(Method& method, const Routine& routine, Object& self,
                                                 const List& constants, bool is_differentiated) {
  std::atomic<const Specialization*>& published = method.optimized[is_differentiated ? 1 : 0];
  std::unique_ptr<Specialization>& owner = method.owners[is_differentiated ? 1 : 0];
  if (const Specialization* ready = published.load(std::memory_order_acquire)) return *ready;
  const std::scoped_lock lock(building_);
  if (owner) return *owner;
  const NoGradGuard no_grad;
  const MemoryLimitScope limit(preparation_limit(state_.weight_bytes()));
  int64_t budget = kNodeBudget;
  FlatFunction flat = inline_calls(program_, routine, &self, constants, state_.live(), budget);
  freeze_weights(flat.graph.body(), flat, state_);
  auto built = std::make_unique<Specialization>();
  built->graph = std::move(flat.graph);
  PassContext context{.graph = built->graph,
                      .file = program_.file(),
                      .shared = &shared_by_passes_,
                      .is_differentiated = is_differentiated};
  optimize(context);
  built->code = lower(built->graph);
  built->frozen.emplace(watch_constants(*built->code));
  trim_memory_cache();
  count_event(&Counters::methods_specialized);
  owner = std::move(built);
  published.store(owner.get(), std::memory_order_release);
  return *owner;
}

}  // namespace modelrun
