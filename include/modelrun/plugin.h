#pragma once

#include <modelrun/api.h>

#include <filesystem>

/// The release that these headers belong to. A plug-in must be built for the release that loads it.
#define MODELRUN_HEADER_VERSION "0.2.0"

/// Every library that includes this header carries the version, for load_ops() to read.
extern "C" {
// NOLINTNEXTLINE(misc-definitions-in-headers)
MODELRUN_API extern __attribute__((weak, used)) const char modelrun_header_version[] = MODELRUN_HEADER_VERSION;
}

/// Opens the function in which a plug-in calls register_op(). load_ops() runs it once, after checking the version:
///
///     MODELRUN_PLUGIN() { modelrun::register_op("custom::twice(Tensor x) -> Tensor", twice); }
#define MODELRUN_PLUGIN() extern "C" MODELRUN_API void modelrun_register_operators()

namespace modelrun {

/// Opens a shared library of custom operators, which stays loaded. Loading one twice does nothing. Thread-safe.
/// The library is native code, and must be trusted.
MODELRUN_API void load_ops(const std::filesystem::path& library);

}  // namespace modelrun
