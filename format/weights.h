#pragma once

#include <modelrun/package.h>

#include "format/archive.h"

namespace modelrun::format {

/// A package's weights entry in writable memory. Writes never reach the file.
class Weights : public PackageFile {
 public:
  /// Maps the entry if it is large and lies as the writer put it. Otherwise reads it, and checks its checksum.
  static std::shared_ptr<const Weights> load(const std::filesystem::path& path, InputFile file,
                                             const ArchiveReader& archive, const ArchiveEntry& entry);

  const std::filesystem::path& path() const final { return path_; }
  /// 64-byte aligned.
  virtual std::byte* data() const = 0;

 protected:
  explicit Weights(const std::filesystem::path& path) : path_(std::filesystem::absolute(path)) {}

 private:
  std::filesystem::path path_;
};

/// Throws if reading `entry` would take more memory or time than the size of its file justifies.
void check_decompressed_size(const InputFile& file, const ArchiveEntry& entry);

}  // namespace modelrun::format
