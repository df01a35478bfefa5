#pragma once

#include <modelrun/value.h>

namespace modelrun {

class StateAnalysis;

struct ModuleState {
  Object& root;
  List& constants;
  const StateAnalysis& analysis;
};

/// What a call gives its caller for the value that its method returned. `state` is null for a method that uses none,
/// and otherwise still locked.
///
/// The caller gets copies of the module's containers, and of the tensors that the next call may change. Objects keep
/// their identity. Throws if the result, written out in full, would not fit the memory limit: views and repeats cost
/// the model nothing, but whoever prints, converts or saves them pays.
Value hand_over(Value result, std::span<const Value> arguments, const ModuleState* state, size_t memory_limit);

}  // namespace modelrun
