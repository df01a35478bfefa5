#pragma once

#include <modelrun/api.h>

#include <filesystem>
#include <string_view>

namespace modelrun {

/// Reads all the weights of a package, and throws unless they match their checksum.
/// Loading checks the program, but leaves large weights unread until they are used.
MODELRUN_API void verify_weights(const std::filesystem::path& package);

/// Replaces `path` atomically, as modelrun does every file: a failure or a crash leaves the old file whole.
MODELRUN_API void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace modelrun
