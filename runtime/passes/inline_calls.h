#pragma once

#include "runtime/analysis/live_values.h"

namespace modelrun {

/// One function of one module as a single graph.
struct FlatFunction {
  ir::Graph graph;
  /// Indexed by variable: the module's attribute or constant that it holds, where no method can assign another.
  std::vector<std::optional<Value>> stored;
  /// Whether it reads or writes an attribute of a module that some method assigns.
  bool uses_assigned_attributes = false;
};

/// What a budget of inline_calls() starts at.
constexpr int64_t kNodeBudget = 4'000'000;

/// Copies `routine` with its calls inlined. `self` is its first argument, or null if that is not known. Recursive
/// calls, and calls whose target depends on data, remain calls. So do all calls once `node_budget` is spent, which
/// bounds a program whose calls multiply. The numbers that are `live` count as unknown.
FlatFunction inline_calls(const Program& program, const Routine& routine, Object* self, const List& constants,
                          const LiveValues& live, int64_t& node_budget);

}  // namespace modelrun
