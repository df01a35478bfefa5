#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/analysis/state_analysis.h"
#include "runtime/vm/code.h"

/// When two calls of a method are sure to launch the same work on a GPU.
namespace modelrun {

/// Where a module keeps whatever is not a weight. They stay valid for the module's life.
using StateSlots = std::vector<const Value*>;

StateSlots state_slots(const Program& program, Object& root, List& constants, const StateAnalysis& analysis);

/// Whether running `code` does nothing on the host that anyone could notice, unless it fails. It may write tensors.
bool has_no_host_effects(const Code& code, MethodEffects effects);

struct CallSignature {
  /// All that such code can learn of a call without reading a tensor: the numbers, the containers, each tensor's
  /// layout, and where the state's tensors are.
  std::string text;
  /// Of the state's tensors, and from `first_argument` on of the arguments'.
  CachedVector<Ref<Storage>> storages;
  size_t first_argument = 0;
};

/// Empty if the call cannot be replayed from copies of its arguments, because a tensor is on another device or two
/// share memory. The first argument is the module.
std::optional<CallSignature> call_signature(std::span<const Value> arguments, const StateSlots& state, Device device);

}  // namespace modelrun
