#pragma once

#include "format/archive.h"

/// Explanations, for someone who gave another kind of file where a package belongs.
namespace modelrun::format {

/// `file` is not a zip archive.
std::string explain_foreign_file(const InputFile& file);
/// `archive` has no program.
std::string explain_foreign_archive(const std::filesystem::path& path, const ArchiveReader& archive);

}  // namespace modelrun::format
