#pragma once

#include "runtime/analysis/state_analysis.h"
#include "runtime/vm/code.h"

namespace modelrun {

/// One method of one submodule, optimised.
struct Specialization {
  ir::Graph graph;
  std::unique_ptr<Code> code;
  /// What the passes made constants of.
  std::optional<FrozenSet> frozen;
};

/// All that is derived from a module's weights in one epoch. Clones share it, and each drops it when its own epoch
/// ends: at to(), or when something that was folded into code is assigned or written. Thread-safe.
class Specializations {
 public:
  struct Method {
    MethodEffects effects;
    /// For plain calls, and for those that are differentiated. Each is null until the first such call.
    std::array<std::atomic<const Specialization*>, 2> optimized{};
    std::array<std::unique_ptr<Specialization>, 2> owners;
  };

  /// `modules` is named_modules() of the top module, and other arguments index it.
  Specializations(const Program& program, const std::vector<NamedModule>& modules, const List& constants,
                  LiveValues live);

  const StateAnalysis& state() const { return state_; }
  Method& method(size_t module_index, const Routine& routine);
  /// Builds it on first use, from `self`, which may belong to any of the clones, and under the current Context.
  const Specialization& optimized(Method& method, const Routine& routine, Object& self, const List& constants,
                                  bool is_differentiated);

 private:
  const Program& program_;
  const StateAnalysis state_;
  /// Filled at the start, so that finding a method takes no lock.
  std::map<std::pair<size_t, const Routine*>, Method> methods_;
  std::mutex building_;
  std::map<std::string, Value> shared_by_passes_;
};

}  // namespace modelrun
