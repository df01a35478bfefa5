#pragma once

#include <modelrun/ir.h>
#include <modelrun/kernel.h>

namespace modelrun {

/// What runs a structural node other than a branch, a loop or a literal: one that needs the package's classes,
/// functions or constants. The kernel refers to `node`, and finds the rest in current_environment().
Kernel object_kernel(const ir::Node& node);

}  // namespace modelrun
