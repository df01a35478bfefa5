#pragma once

#include <modelrun/operator.h>
#include <modelrun/package.h>

namespace modelrun {

/// Whether a gradient can pass through the operator.
MODELRUN_API bool has_gradient(const Operator& op);

/// The first use of each operator without a gradient that may lie between what a method of the top module marks with
/// requires_grad_() and what it differentiates. Loads the package if it differentiates at all.
MODELRUN_API std::vector<MissingOperator> find_missing_gradients(const Package& package);

}  // namespace modelrun
