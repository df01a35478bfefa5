#include "core/value/frozen.h"

#include "core/base/check.h"

namespace modelrun {
namespace {

constinit thread_local const FrozenSet::Use* innermost_use = nullptr;

struct AllSets {
  ForkSafeMutex mutex;
  std::unordered_set<const FrozenSet*> sets;
};

AllSets& all_sets() {
  // Never destroyed: modules in static variables may outlive any destructor of ours.
  static auto* const all = new AllSets;
  return *all;
}

}  // namespace

FrozenSet::FrozenSet(std::unordered_set<const RefCounted*> members)
    : members_(std::move(members)), in_child_([this] { forget_other_threads(); }) {
  const std::scoped_lock lock(all_sets().mutex);
  all_sets().sets.insert(this);
}

FrozenSet::~FrozenSet() {
  const std::scoped_lock lock(all_sets().mutex);
  all_sets().sets.erase(this);
}

void FrozenSet::forget_other_threads() const {
  int own_uses = 0;
  for (const Use* use = innermost_use; use != nullptr; use = use->outer_) own_uses += &use->set_ == this ? 1 : 0;
  if (uses_.exchange(own_uses) != own_uses) is_abandoned_ = true;
}

FrozenSet::Use::Use(const FrozenSet& set) : set_(set), outer_(std::exchange(innermost_use, this)) {
  set_.uses_.fetch_add(1, std::memory_order_relaxed);
}

FrozenSet::Use::~Use() {
  set_.uses_.fetch_sub(1, std::memory_order_release);
  innermost_use = outer_;
}

void FrozenSet::check_writable(const Storage& storage) {
  const std::scoped_lock lock(all_sets().mutex);
  for (const FrozenSet* set : all_sets().sets) {
    MODELRUN_CHECK(set->uses_.load(std::memory_order_acquire) == 0 || !set->members_.contains(&storage),
                   "cannot write to this tensor in place: it is a weight of a module that is running. Write between "
                   "calls, use set_attr(), or write to a copy");
  }
}

void FrozenSet::check_writable(const Value& container) {
  // A member is also held by its module, so most containers need no search.
  if (container.identity()->is_unique()) return;
  for (const Use* use = innermost_use; use != nullptr; use = use->outer_) {
    MODELRUN_CHECK(!use->set_.members_.contains(container.identity()),
                   "cannot change this {}: by the program's declared types, it is a constant",
                   container.is_list() ? "list" : "dict");
  }
}

}  // namespace modelrun
