#pragma once

#include <modelrun/value.h>

namespace modelrun {

class PackageFile;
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
/// A weight that the result views is detached from `file`, which may be null.
Value detach_result(Value result, std::span<const Value> arguments, const ModuleState* state, const PackageFile* file,
                    size_t memory_limit);

}  // namespace modelrun
