#pragma once

#include "format/model_file.h"

namespace modelrun::format {

/// Reads a .pkg. Throws, saying what `file` is instead, for any other archive.
Package read_package(ModelFile& file);

}  // namespace modelrun::format
