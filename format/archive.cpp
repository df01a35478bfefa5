#include "format/archive.h"

#include <zip.h>

#include <cstring>
#include <ostream>
#include <set>

#include "core/base/fork.h"

namespace modelrun::format {
namespace {

/// The fixed part of the header before each entry.
constexpr size_t kLocalHeaderBytes = 30;
constexpr uint64_t kChunkBytes = 1U << 18U;
constexpr std::string_view kLocalSignature = "PK\x03\x04";
constexpr std::string_view kEmptyArchiveSignature = "PK\x05\x06";

using Archive = std::unique_ptr<zip, ZipCloser>;
using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

ZipSource own(zip_source_t* source) {
  if (source == nullptr) throw std::bad_alloc();
  return {source, &zip_source_free};
}

/// Null on failure, with the reason in `code`.
Archive open_source(const ZipSource& source, int flags, int& code) {
  // To open an archive or to write a file, libzip draws from OpenSSL, whose locks a forked child would find held.
  const ForkGuard guard;
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  // The archive has taken over one reference.
  if (archive) zip_source_keep(source.get());
  code = zip_error_code_zip(&error);
  zip_error_fini(&error);
  return archive;
}

std::string describe_error(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

void check(zip_t* archive, bool succeeded) { MODELRUN_CHECK(succeeded, "{}", zip_strerror(archive)); }

/// Pads the header of the archive's first entry to one page, with the extra field that Android's zipalign uses.
void align_first_entry(zip_t* archive, size_t name_length, uint64_t size) {
  constexpr uint16_t kPage = 4096;
  constexpr uint16_t kAlignmentFieldId = 0xd935;
  constexpr size_t kFieldHeaderBytes = 4;
  constexpr size_t kZip64FieldBytes = 20;
  const size_t zip64_bytes = size >= UINT32_MAX ? kZip64FieldBytes : 0;
  std::vector<uint8_t> field(kPage - kLocalHeaderBytes - name_length - zip64_bytes - kFieldHeaderBytes);
  std::memcpy(field.data(), &kPage, sizeof(kPage));
  check(archive, zip_file_extra_field_set(archive, 0, kAlignmentFieldId, ZIP_EXTRA_FIELD_NEW, field.data(),
                                          static_cast<uint16_t>(field.size()), ZIP_FL_LOCAL) == 0);
}

void add_entry(zip_t* archive, const NewEntry& entry, bool page_aligned) {
  std::vector<zip_buffer_fragment_t> fragments;
  uint64_t size = 0;
  for (const Bytes piece : entry.pieces) {
    if (piece.empty()) continue;
    fragments.push_back({reinterpret_cast<uint8_t*>(const_cast<std::byte*>(piece.data())), piece.size()});
    size += piece.size();
  }
  zip_source_t* source = fragments.empty() ? zip_source_buffer(archive, nullptr, 0, 0)
                                           : zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  check(archive, source != nullptr);
  const zip_int64_t index = zip_file_add(archive, entry.name.c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  check(archive, index >= 0);

  // A DOS date, unlike a time_t, does not pass through the time zone.
  constexpr uint16_t kFirstOfJanuary1980 = (1U << 5U) | 1U;
  constexpr uint32_t kUnixMode = uint32_t{S_IFREG | 0644} << 16U;
  check(archive, zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
                     zip_file_set_dostime(archive, index, 0, kFirstOfJanuary1980, 0) == 0 &&
                     zip_file_set_external_attributes(archive, index, 0, ZIP_OPSYS_UNIX, kUnixMode) == 0);
  if (page_aligned) align_first_entry(archive, entry.name.size(), size);
}

void write_entries(Archive archive, std::span<const NewEntry> entries, FirstEntry alignment) {
  check(archive.get(), zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1) == 0);
  for (const NewEntry& entry : entries) {
    add_entry(archive.get(), entry, alignment == FirstEntry::PageAligned && &entry == entries.data());
  }
  // zip_close() frees the archive only when it succeeds.
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    fail("{}", zip_strerror(closing));
  }
}

}  // namespace

bool has_zip_signature(std::string_view head) {
  return head.starts_with(kLocalSignature) || head.starts_with(kEmptyArchiveSignature);
}

void ZipCloser::operator()(zip* archive) const { zip_discard(archive); }
void ZipCloser::operator()(zip_file* entry) const { zip_fclose(entry); }

EntryReader::EntryReader(zip* archive, const ArchiveEntry& entry)
    : file_(zip_fopen_index(archive, entry.index, 0)), name_(entry.name), remaining_(entry.size) {
  MODELRUN_CHECK(file_ != nullptr, "its entry '{}' cannot be read: {}", name_, zip_strerror(archive));
}

size_t EntryReader::read_some(std::span<std::byte> out) {
  const zip_int64_t count = zip_fread(file_.get(), out.data(), out.size());
  MODELRUN_CHECK(count >= 0 && zip_error_code_zip(zip_file_get_error(file_.get())) == ZIP_ER_OK,
                 "its entry '{}' is damaged: {}", name_, zip_file_strerror(file_.get()));
  return count;
}

void EntryReader::read(std::span<std::byte> out) {
  MODELRUN_CHECK(out.size() <= remaining_, "its entry '{}' is truncated", name_);
  remaining_ -= out.size();
  while (!out.empty()) {
    const size_t count = read_some(out);
    MODELRUN_CHECK(count > 0, "its entry '{}' is truncated", name_);
    out = out.subspan(count);
  }
}

void EntryReader::finish() {
  std::vector<std::byte> chunk(std::min(remaining_, kChunkBytes));
  while (remaining_ > 0) read(std::span(chunk).first(std::min(remaining_, kChunkBytes)));
  // libzip compares the checksum only on a read that meets the end.
  std::byte beyond[1];
  MODELRUN_CHECK(read_some(beyond) == 0, "its entry '{}' is longer than it declares", name_);
}

/// An InputFile as libzip reads it.
class ArchiveReader::Source {
 public:
  explicit Source(InputFile file) : file_(std::move(file)) { zip_error_init(&error_); }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() { zip_error_fini(&error_); }

  uint64_t file_size() const { return file_.size(); }
  /// Where the latest read ended.
  uint64_t position() const { return position_; }

  static zip_int64_t callback(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept {
    auto& source = *static_cast<Source*>(self);
    try {
      return source.run(data, length, command);
    } catch (const std::exception&) {
      zip_error_set(&source.error_, ZIP_ER_READ, 0);
      return -1;
    }
  }

 private:
  zip_int64_t run(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = file_.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        length = std::min(length, file_.size() - position_);
        file_.read(position_, {static_cast<std::byte*>(data), length});
        position_ += length;
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t target = zip_source_seek_compute_offset(position_, file_.size(), data, length, &error_);
        if (target < 0) return -1;
        position_ = target;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, length);
      default:
        return 0;
    }
  }

  InputFile file_;
  uint64_t position_ = 0;
  zip_error_t error_;
};

ArchiveReader::ArchiveReader(const InputFile& file) : source_(std::make_unique<Source>(file)) {
  int code = ZIP_ER_OK;
  archive_ = open_source(own(zip_source_function_create(&Source::callback, source_.get(), nullptr)), ZIP_RDONLY, code);
  MODELRUN_CHECK(archive_ != nullptr, "the file is truncated or damaged: {}",
                 code == ZIP_ER_NOZIP ? "its zip directory is missing" : describe_error(code));

  std::set<std::string_view> names;
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t status;
    check(archive_.get(), zip_stat_index(archive_.get(), index, 0, &status) == 0);
    MODELRUN_CHECK(names.insert(status.name).second, "the archive has two entries called '{}'", status.name);
    const bool is_stored = status.comp_method == ZIP_CM_STORE && status.encryption_method == ZIP_EM_NONE &&
                           status.comp_size == status.size;
    entries_.push_back({status.name, status.index, status.size, status.crc, is_stored});
  }
}

ArchiveReader::~ArchiveReader() = default;

const ArchiveEntry* ArchiveReader::find(std::string_view name) const {
  const ArchiveEntry* found = nullptr;
  for (const ArchiveEntry& entry : entries_) {
    if (std::string_view(entry.name).substr(entry.name.rfind('/') + 1) != name) continue;
    MODELRUN_CHECK(found == nullptr, "the archive has two entries called '{}'", name);
    found = &entry;
  }
  return found;
}

std::optional<uint64_t> ArchiveReader::data_offset(const ArchiveEntry& entry) const {
  if (!entry.is_stored || entry.size == 0) return std::nullopt;
  // libzip tells no entry's offset, but it buffers nothing, so the first byte is the last that it asks the file for.
  std::byte first[1];
  open(entry).read(first);
  const uint64_t offset = source_->position() - 1;
  MODELRUN_CHECK(offset < source_->file_size() && entry.size <= source_->file_size() - offset,
                 "its entry '{}' is truncated", entry.name);
  return offset;
}

uint64_t ArchiveReader::fingerprint() const {
  std::string listing;
  for (const ArchiveEntry& entry : entries_)
    listing += fmt::format("{} {} {}\n", entry.name, entry.size, entry.checksum);
  return std::hash<std::string>()(listing);
}

void write_archive(const std::filesystem::path& path, std::span<const NewEntry> entries, FirstEntry alignment) {
  // libzip renames its output into place, but does not wait for the disk first.
  Replacement replacement(path);
  {
    const ForkGuard guard;
    int code = ZIP_ER_OK;
    Archive archive(zip_open(replacement.path().c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code));
    MODELRUN_CHECK(archive != nullptr, "{}", describe_error(code));
    write_entries(std::move(archive), entries, alignment);
  }
  replacement.commit();
}

void write_archive(std::ostream& stream, std::span<const NewEntry> entries, FirstEntry alignment) {
  // libzip goes back to fill in each header, which a stream may not allow.
  const ZipSource buffer = own(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  int code = ZIP_ER_OK;
  Archive archive = open_source(buffer, ZIP_TRUNCATE, code);
  MODELRUN_CHECK(archive != nullptr, "{}", describe_error(code));
  write_entries(std::move(archive), entries, alignment);

  std::vector<char> chunk(kChunkBytes);
  zip_int64_t count = zip_source_open(buffer.get());
  while (count >= 0 && stream && (count = zip_source_read(buffer.get(), chunk.data(), chunk.size())) > 0)
    stream.write(chunk.data(), count);
  MODELRUN_CHECK(count >= 0, "{}", zip_error_strerror(zip_source_error(buffer.get())));
  MODELRUN_CHECK(stream.flush(), "the stream failed");
}

}  // namespace modelrun::format
