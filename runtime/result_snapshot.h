#pragma once

#include "runtime/state_analysis.h"

namespace modelrun {

/// `result`, with copies in place of the tensors and containers that are the module's state, which the next call may
/// change while the caller reads them. Objects keep their identity. The caller holds the lock on the state.
Value snapshot_state(const Value& result, Object& root, List& constants, const StateAnalysis& analysis);

}  // namespace modelrun
