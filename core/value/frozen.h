#pragma once

#include <modelrun/value.h>

#include <atomic>
#include <unordered_set>

#include "core/base/fork.h"

namespace modelrun {

/// Storages, lists and dicts that calls share without a lock, because analysis found that no method changes them.
///
/// The analysis goes by the types that a package declares, and those may be false. So its verdict is enforced: while
/// a call uses the set, a write to a member is an error rather than a race. Thread-safe.
class FrozenSet {
 public:
  /// The caller keeps the members alive, and has called Storage::watch() on the storages.
  explicit FrozenSet(std::unordered_set<const RefCounted*> members);
  FrozenSet(const FrozenSet&) = delete;
  FrozenSet& operator=(const FrozenSet&) = delete;
  ~FrozenSet();

  /// Says that a call on this thread relies on the set.
  class Use {
   public:
    explicit Use(const FrozenSet& set);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    friend class FrozenSet;

    const FrozenSet& set_;
    const Use* outer_;
  };

  /// For a forked child, in which the calls of other threads will never end.
  void forget_other_threads() const;
  /// Whether there was such a call.
  bool is_abandoned() const { return is_abandoned_; }

  /// Throws if a call on any thread relies on the storage.
  static void check_writable(const Storage& storage);
  /// Throws if a call on this thread relies on the list or dict. Callers get copies of them, so no other can write.
  static void check_writable(const Value& container);

 private:
  const std::unordered_set<const RefCounted*> members_;
  mutable std::atomic<int> uses_{0};
  mutable bool is_abandoned_ = false;
  ChildHandler in_child_;
};

}  // namespace modelrun
