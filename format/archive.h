#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "format/file.h"

struct zip;
struct zip_file;

/// Zip archives, through libzip.
namespace modelrun::format {

/// Whether a file that begins with `head` is, or was, a zip archive.
bool has_zip_signature(std::string_view head);

struct ArchiveEntry {
  std::string name;
  uint64_t index = 0;
  /// Uncompressed, as the archive declares it.
  uint64_t size = 0;
  uint32_t checksum = 0;
  bool is_stored = false;
};

struct ZipCloser {
  void operator()(zip* archive) const;
  void operator()(zip_file* entry) const;
};

/// Reads one entry from start to end. It must not outlive its ArchiveReader.
class EntryReader {
 public:
  EntryReader(zip* archive, const ArchiveEntry& entry);

  uint64_t remaining() const { return remaining_; }
  /// Fills `out`, or throws.
  void read(std::span<std::byte> out);
  /// Reads what is left, and throws unless the entry had its declared size and checksum.
  void finish();

 private:
  size_t read_some(std::span<std::byte> out);

  std::unique_ptr<zip_file, ZipCloser> file_;
  std::string name_;
  uint64_t remaining_;
};

/// For one thread at a time.
class ArchiveReader {
 public:
  /// Throws if `file` is not a whole archive, or if two of its entries have one name.
  explicit ArchiveReader(const InputFile& file);
  ~ArchiveReader();

  const std::vector<ArchiveEntry>& entries() const { return entries_; }
  /// The entry of that name, also if it was zipped inside a folder. Null if there is none; throws if there are two.
  const ArchiveEntry* find(std::string_view name) const;
  EntryReader open(const ArchiveEntry& entry) const { return {archive_.get(), entry}; }
  /// Where the bytes of `entry` lie in the file. Empty if it is compressed, or has none.
  std::optional<uint64_t> data_offset(const ArchiveEntry& entry) const;
  /// A hash of the entries' names, sizes and checksums.
  uint64_t fingerprint() const;

 private:
  class Source;

  std::unique_ptr<Source> source_;
  std::unique_ptr<zip, ZipCloser> archive_;
  std::vector<ArchiveEntry> entries_;
};

/// An entry to write, in pieces that are not copied.
struct NewEntry {
  std::string name;
  std::vector<Bytes> pieces;
};

enum class FirstEntry : uint8_t { Unaligned, PageAligned };

/// Replaces `path` atomically with uncompressed entries. The same entries always give the same bytes.
void write_archive(const std::filesystem::path& path, std::span<const NewEntry> entries, FirstEntry alignment);
void write_archive(std::ostream& stream, std::span<const NewEntry> entries, FirstEntry alignment);

}  // namespace modelrun::format
