#pragma once

#include <modelrun/tensor.h>

namespace modelrun {

// One function for each operator on tensors. The build writes them from the schemas.
#include <modelrun/generated/functions.inc>

}  // namespace modelrun
