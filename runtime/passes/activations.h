#pragma once

#include <modelrun/ir.h>

#include "backends/epilogue.h"

namespace modelrun {

/// What the node does to its first input, if that is an activation with constant parameters. The in-place forms
/// count, so the caller must know that nothing else sees the input.
std::optional<Activation> activation_of(const ir::Node& node);

}  // namespace modelrun
