#pragma once

#include "backends/gpu/driver.h"

namespace modelrun::gpu {

/// Opens the plug-in the first time. Throws, saying what is missing, unless `index` names a device. Thread-safe.
Driver& driver_for(int index);

}  // namespace modelrun::gpu
