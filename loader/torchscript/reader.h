#pragma once

#include "loader/torchscript/archive/archive.h"

namespace modelrun::torchscript {

/// Compiles a TorchScript archive into what a package would hold. The only code that runs is the archive's own
/// `__setstate__` methods, on the VM, within the limits of limits.h.
Package read_package(Archive& archive);

}  // namespace modelrun::torchscript
