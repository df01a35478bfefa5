#include "runtime/module/results.h"

#include <modelrun/containers.h>

#include <set>

#include "core/base/check.h"
#include "core/dispatch/conjugate_views.h"
#include "runtime/analysis/state_analysis.h"
#include "runtime/module/stored_values.h"

namespace modelrun {
namespace {

constexpr int kMaxResultDepth = 256;

using Identities = std::set<const RefCounted*, std::less<>, CachedAllocator<const RefCounted*>>;

bool is_container(const Value& value) { return value.is_list() || value.is_tuple() || value.is_dict(); }

/// Measures a result, and finds what in it has other owners.
class Survey {
 public:
  Survey(const Value& result, const PackageFile* file, size_t limit) : file_(file), room_(limit) {
    visit(result, true, 0);
  }

  bool shares_containers() const { return !shared_containers_.empty(); }
  bool has_conjugate_views() const { return has_conjugate_views_; }
  bool shares_tensors() const { return shares_tensors_; }

 private:
  /// `exclusive` says that nothing but the result leads to the container that holds `value`.
  void visit(const Value& value, bool exclusive, int depth) {
    exclusive = exclusive && (value.identity() == nullptr || value.identity()->is_unique());
    if (value.is_string()) return count(value.to_string().size());
    if (value.is_tensor()) {
      const Tensor& tensor = value.to_tensor();
      shares_tensors_ |= !exclusive || !tensor.storage()->is_unique();
      has_conjugate_views_ |= is_conjugate_view(tensor);
      if (file_ != nullptr) file_->detach(*tensor.storage());
      return count(tensor.device().is_cpu() ? tensor.nbytes() : 0);
    }
    if (!is_container(value) || (!exclusive && !shared_containers_.insert(value.identity()).second)) return;
    MODELRUN_CHECK(depth < kMaxResultDepth, "the result is nested more than {} deep", kMaxResultDepth);
    if (!value.is_dict()) {
      for (const Value& item : value.items()) visit(item, exclusive, depth + 1);
      return;
    }
    for (auto& [key, snapshot] : value.to_dict().entries()) {
      visit(key, false, depth + 1);
      // The snapshot's own reference would make the item look shared. A NaN key finds nothing.
      const Value* item = value.to_dict().find(key);
      if (item != nullptr) snapshot = Value();
      visit(item != nullptr ? *item : snapshot, exclusive, depth + 1);
    }
  }

  void count(size_t bytes) {
    MODELRUN_CHECK(bytes <= room_, "out of memory: the result, written out in full, is past the call's memory limit");
    room_ -= bytes;
  }

  const PackageFile* file_;
  size_t room_;
  Identities shared_containers_;
  bool shares_tensors_ = false;
  bool has_conjugate_views_ = false;
};

}  // namespace

Value detach_result(Value result, std::span<const Value> arguments, const ModuleState* state, const PackageFile* file,
                    size_t memory_limit) {
  const Survey survey(result, file, memory_limit);
  const bool may_share_state = state != nullptr && survey.shares_tensors();
  if (!survey.shares_containers() && !may_share_state && !survey.has_conjugate_views()) return result;

  Identities changing;
  if (state != nullptr) {
    const Value stored = Value::list({Ref<Object>::share(state->root), Ref<List>::share(state->constants)});
    for_each_reachable(stored, [&](const Value& part) {
      if (!state->analysis.is_read_only(part)) changing.insert(memory_identity(part));
    });
  }
  Identities given;
  for (const Value& argument : arguments) {
    if (is_container(argument)) for_each_reachable(argument, [&](const Value& part) { given.insert(part.identity()); });
  }
  const auto substitute = [&](const Value& part) -> std::optional<Value> {
    const bool may_change = changing.contains(memory_identity(part));
    if (part.is_tensor()) {
      const Tensor resolved = resolve_conjugate(part.to_tensor());
      return may_change ? resolved.clone() : resolved;
    }
    // The caller's own containers come back as they are.
    return part.is_object() || (given.contains(part.identity()) && !may_change) ? std::optional(part) : std::nullopt;
  };
  return ValueCopier(substitute).copy(result);
}

}  // namespace modelrun
