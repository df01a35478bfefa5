#pragma once

#include "runtime/passes/pass.h"

namespace modelrun {

/// Turns each product with a constant weight into modelrun::packed_linear, together with the bias, view, residual and
/// activation that follow it. A weight is packed once, however many layers and methods use it.
void fuse_linear_layers(PassContext& context);

/// Runs packed layers that read the same input as one operator: query, key and value, or gate and up.
void group_sibling_layers(PassContext& context);

}  // namespace modelrun
