#pragma once

#include <unordered_set>

#include "core/value/frozen.h"
#include "runtime/analysis/live_values.h"
#include "runtime/module/stored_values.h"

namespace modelrun {

/// What one method does besides computing its result.
struct MethodEffects {
  /// It reads or writes something that some method writes, so its calls must take turns.
  bool uses_state = true;
  bool writes_arguments = true;
  /// It may make a tensor require a gradient, or ask for one.
  bool differentiates = true;
};

/// Splits what a module holds into state, which some method may write, and weights, which none does.
/// Weights may be frozen into code and shared by clones, so the analysis holds for clones too.
class StateAnalysis {
 public:
  /// `modules` is named_modules() of the top module. No call may be running. `live` is what the host is known to
  /// change.
  StateAnalysis(const Program& program, const std::vector<NamedModule>& modules, const List& constants,
                LiveValues live);

  /// Whether no method changes `value`, or anything in it. Never true of an object, since each clone has its own.
  bool is_read_only(const Value& value) const;
  /// Whether code may hold `value` as a constant, so that replacing it ends the epoch.
  bool is_foldable(const Value& value) const;
  /// Whether some method may change `value`, or anything in it but a module.
  bool is_written(const Value& value) const;
  const LiveValues& live() const { return live_; }
  MethodEffects effects(size_t module_index, const Routine& method) const;
  /// Whether the user has written to a weight since the analysis, or a fork has cut off a call that may have held the
  /// locks of what was derived from it. Thread-safe, and cheap until some weight is written.
  bool is_stale() const;
  /// The storages that make it so.
  std::unordered_set<const RefCounted*> changed_weights() const;
  /// What is_read_only() holds of, for calls to enforce.
  const FrozenSet& frozen() const { return *frozen_; }
  size_t weight_bytes() const;

 private:
  struct Weight {
    Ref<Storage> storage;
    uint64_t version;

    bool has_changed() const { return storage->version() != version || storage->is_exposed(); }
  };

  void analyze(const Program& program, const std::vector<NamedModule>& modules, const List& constants);
  bool classify(const Value& value, const std::unordered_set<const RefCounted*>& written, int depth);

  /// By memory_identity(). The values keep the identities from being reused.
  std::unordered_map<const RefCounted*, Value> read_only_;
  std::unordered_set<const RefCounted*> state_;
  /// Empty if the program was too large to follow.
  std::optional<std::unordered_set<const RefCounted*>> written_;
  LiveValues live_;
  std::vector<Weight> weights_;
  std::map<std::pair<size_t, const Routine*>, MethodEffects> effects_;
  std::optional<FrozenSet> frozen_;
  mutable std::atomic<uint64_t> checked_write_count_;
};

}  // namespace modelrun
