#include "runtime/result_snapshot.h"

#include <algorithm>

namespace modelrun {
namespace {

constexpr int kDeepestLook = 8;

/// True only if nothing but its holder leads to `value`, which is so of nearly every result.
bool is_exclusive(const Value& value, int depth) {
  if (memory_identity(value) == nullptr) return true;
  if (!value.identity()->is_unique() || depth == kDeepestLook) return false;
  if (value.is_tensor()) return value.to_tensor().storage()->is_unique();
  if (value.is_list() || value.is_tuple()) {
    return std::ranges::all_of(value.items(), [&](const Value& item) { return is_exclusive(item, depth + 1); });
  }
  if (!value.is_dict()) return false;
  for (auto& [key, item] : value.to_dict().entries()) {
    // The entry's own reference would make the item look shared.
    item = Value();
    if (memory_identity(key) != nullptr || !is_exclusive(value.to_dict().at(key), depth + 1)) return false;
  }
  return true;
}

}  // namespace

Value snapshot_state(const Value& result, Object& root, List& constants, const StateAnalysis& analysis) {
  if (is_exclusive(result, 0)) return result;
  std::unordered_set<const RefCounted*> stored;
  for_each_reachable(Value::list({Ref<Object>::share(root), Ref<List>::share(constants)}), [&](const Value& value) {
    if (value.is_tensor() && !analysis.is_read_only(value)) stored.insert(memory_identity(value));
  });
  return ValueCopier([&](const Value& part) -> std::optional<Value> {
           if (part.is_object()) return part;
           if (part.is_tensor() && stored.contains(memory_identity(part))) return part.to_tensor().clone();
           return std::nullopt;
         })
      .copy(result);
}

}  // namespace modelrun
