#pragma once

#include <modelrun/package.h>

#include <atomic>
#include <map>

#include "format/archive.h"

namespace modelrun::format {

/// A model's file, and the storages that are mapped from it. They are writable, and writes never reach the file.
///
/// Each storage has a mapping of its own, so that it can be detached while its neighbours are being written.
class MappedFile final : public PackageFile, public std::enable_shared_from_this<MappedFile> {
 public:
  MappedFile(const InputFile& file, const ArchiveReader& archive);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  /// Maps `size` bytes at `offset` in `file`. Only while no other thread has this.
  Ref<Storage> map(const InputFile& file, uint64_t offset, uint64_t size);
  /// Says that mappings come from `entry`, whose bytes start at `offset`.
  void add_entry(const ArchiveEntry& entry, uint64_t offset) { entry_offsets_.emplace(entry.index, offset); }
  size_t mapping_count() const { return mappings_.size(); }

  const std::filesystem::path& path() const override { return path_; }
  std::optional<uint64_t> fingerprint() const override;
  bool is_mapped(const Storage& storage) const override { return find_attached(storage) != nullptr; }
  void check_unchanged() const override;
  void detach(const Storage& storage) const override;
  void release_pages(const Storage& storage) const override;

 private:
  /// Whole pages.
  struct Mapping {
    std::byte* start;
    size_t length;
    mutable std::atomic<bool> is_detached{false};
  };

  const Mapping* find_attached(const Storage& storage) const;
  bool has_same_contents(const struct stat& now) const;

  const std::filesystem::path path_;
  const struct stat first_status_;
  const uint64_t fingerprint_;
  /// Kept open only if something is mapped.
  std::optional<InputFile> file_;
  /// By the address of the storage.
  std::map<const std::byte*, Mapping> mappings_;
  /// By the index of the entry.
  std::map<uint64_t, uint64_t> entry_offsets_;

  /// The file's status time, in nanoseconds, when its contents were last known to be right.
  mutable std::atomic<int64_t> checked_status_time_;
  mutable std::atomic<bool> was_modified_{false};
};

}  // namespace modelrun::format
