#pragma once

#include <modelrun/package.h>

namespace modelrun {

/// Throws one error that lists every operator that is missing, or registered with another schema than the package's.
void check_operators(const Package& package);

}  // namespace modelrun
