#pragma once

#include <modelrun/api.h>

#include <filesystem>

namespace modelrun {

/// Opens a shared library of custom operators, which stays loaded. Loading one twice does nothing.
MODELRUN_API void load_ops(const std::filesystem::path& library);

}  // namespace modelrun
