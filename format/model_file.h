#pragma once

#include "format/mapped_file.h"

namespace modelrun::format {

/// The zip archive that a model is being loaded from, in a file or in memory. For one thread at a time.
/// What it gives outlives it, and the memory that it was read from.
class ModelFile {
 public:
  /// Throws, saying what `file` is instead, unless it is an archive.
  explicit ModelFile(InputFile file);

  const InputFile& file() const { return file_; }
  const ArchiveReader& archive() const { return archive_; }
  /// For Package::file. Null for a file in memory.
  std::shared_ptr<const PackageFile> package_file() const { return mapped_; }

  /// All of `entry`, checked against its checksum. Throws if it is larger than `max_bytes`.
  std::string read(const ArchiveEntry& entry, uint64_t max_bytes);
  /// A new, writable storage with the bytes of `entry`, 64-byte aligned. If the file is large and the entry is stored
  /// and aligned, they are not checksummed, and many bytes are mapped where they lie.
  Ref<Storage> storage(const ArchiveEntry& entry) { return part(open_source(entry), 0, entry.size); }
  /// Likewise for a part of `entry`, which starts at a multiple of 64. Parts of one entry must not overlap.
  Ref<Storage> storage(const ArchiveEntry& entry, uint64_t offset, uint64_t size);
  /// Reads `entry`, and throws unless it matches its checksum.
  void verify(const ArchiveEntry& entry);

 private:
  /// An entry that storages come from: either its offset in the file, or its contents.
  struct Source {
    const ArchiveEntry* entry = nullptr;
    uint64_t offset = 0;
    std::shared_ptr<Ref<Storage>> contents;
  };

  /// Throws once the entries come to more memory or time than the size of the file justifies.
  void charge(const ArchiveEntry& entry);
  void read_into(const ArchiveEntry& entry, std::span<std::byte> out);
  Source open_source(const ArchiveEntry& entry);
  Ref<Storage> part(const Source& source, uint64_t offset, uint64_t size);

  InputFile file_;
  ArchiveReader archive_;
  std::shared_ptr<MappedFile> mapped_;
  uint64_t charged_bytes_ = 0;
  /// The entry whose parts are being taken.
  Source source_;
};

}  // namespace modelrun::format
