#include "format/model_file.h"

#include "format/foreign.h"
#include "format/limits.h"

namespace modelrun::format {
namespace {

/// A smaller storage is read: a mapping of its own would save it nothing.
constexpr uint64_t kMinMappedBytes = uint64_t{64} << 10U;
/// A quarter of what Linux allows a process by default.
constexpr size_t kMaxMappings = 16384;

const InputFile& require_archive(const InputFile& file) {
  if (!has_zip_signature(file.head(4))) throw Error(explain_foreign_file(file));
  return file;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

}  // namespace

ModelFile::ModelFile(InputFile file)
    : file_(std::move(file)),
      archive_(require_archive(file_)),
      mapped_(file_.is_in_memory() ? nullptr : std::make_shared<MappedFile>(file_, archive_)) {}

void ModelFile::charge(const ArchiveEntry& entry) {
  const uint64_t limit = max_decompressed_bytes(file_.size());
  MODELRUN_CHECK(entry.size <= limit - charged_bytes_,
                 "its entry '{}' decompresses to {} bytes, and the limit for a file of this size is {}; zip it without "
                 "compression",
                 entry.name, entry.size, limit);
  charged_bytes_ += entry.size;
}

void ModelFile::read_into(const ArchiveEntry& entry, std::span<std::byte> out) {
  EntryReader reader = archive_.open(entry);
  reader.read(out);
  reader.finish();
}

std::string ModelFile::read(const ArchiveEntry& entry, uint64_t max_bytes) {
  MODELRUN_CHECK(entry.size <= max_bytes, "its entry '{}' is larger than the limit of {} MiB", entry.name,
                 static_cast<double>(max_bytes) / kMebibyte);
  charge(entry);
  std::string contents(entry.size, '\0');
  read_into(entry, std::as_writable_bytes(std::span(contents)));
  return contents;
}

void ModelFile::verify(const ArchiveEntry& entry) {
  charge(entry);
  read_into(entry, {});
}

ModelFile::Source ModelFile::open_source(const ArchiveEntry& entry) {
  charge(entry);
  const std::optional<uint64_t> offset =
      mapped_ && file_.size() > kMaxReadFileBytes ? archive_.data_offset(entry) : std::nullopt;
  if (offset && *offset % kStorageAlignment == 0) {
    mapped_->add_entry(entry, *offset);
    return {.entry = &entry, .offset = *offset};
  }
  Ref<Storage> contents = make_ref<Storage>(entry.size, Device());
  read_into(entry, {contents->data(), contents->size()});
  return {.entry = &entry, .contents = std::make_shared<Ref<Storage>>(std::move(contents))};
}

Ref<Storage> ModelFile::part(const Source& source, uint64_t offset, uint64_t size) {
  MODELRUN_CHECK(offset <= source.entry->size && size <= source.entry->size - offset, "its entry '{}' is truncated",
                 source.entry->name);
  if (source.contents) return make_ref<Storage>((*source.contents)->data() + offset, size, Device(), source.contents);
  if (size >= kMinMappedBytes && mapped_->mapping_count() < kMaxMappings)
    return mapped_->map(file_, source.offset + offset, size);
  Ref<Storage> storage = make_ref<Storage>(size, Device());
  file_.read(source.offset + offset, {storage->data(), size});
  return storage;
}

Ref<Storage> ModelFile::storage(const ArchiveEntry& entry, uint64_t offset, uint64_t size) {
  if (source_.entry != &entry) source_ = open_source(entry);
  return part(source_, offset, size);
}

}  // namespace modelrun::format
