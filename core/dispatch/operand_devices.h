#pragma once

#include <modelrun/operator.h>

namespace modelrun {

/// Where a call's tensors are. As in PyTorch, a CPU tensor with no dimensions goes with any device.
/// Throws, naming both, if they are on two devices and the operator is not one that takes them so.
Device operand_device(const Operator& op, Call call);

}  // namespace modelrun
