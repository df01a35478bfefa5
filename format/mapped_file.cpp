#include "format/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "core/base/fork.h"
#include "core/tensor/zero_storage.h"

namespace modelrun::format {
namespace {

int64_t nanoseconds(const timespec& time) {
  return std::chrono::nanoseconds(std::chrono::seconds(time.tv_sec)).count() + time.tv_nsec;
}

bool has_same_size_and_date(const struct stat& a, const struct stat& b) {
  return a.st_size == b.st_size && nanoseconds(a.st_mtim) == nanoseconds(b.st_mtim);
}

size_t page_size() { return ::sysconf(_SC_PAGESIZE); }

/// Dropping a private page also drops what was written to it, and a write through a raw pointer is counted nowhere.
/// So this asks the kernel which pages are still the file's, and drops none if it will not say.
void drop_unwritten_pages(std::byte* start, size_t page_count) {
  const int opened = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (opened < 0) return;
  const Descriptor page_map(opened);
  std::vector<uint64_t> pages(page_count);
  const auto offset = static_cast<off_t>(reinterpret_cast<uintptr_t>(start) / page_size() * sizeof(uint64_t));
  const ssize_t bytes = ::pread(page_map.get(), pages.data(), pages.size() * sizeof(uint64_t), offset);
  pages.resize(std::max<ssize_t>(bytes, 0) / sizeof(uint64_t));

  const auto is_file_page = [](uint64_t page) { return (page >> 61U & 1U) != 0; };
  for (auto run = pages.begin(); (run = std::find_if(run, pages.end(), is_file_page)) != pages.end();) {
    const auto end = std::find_if_not(run, pages.end(), is_file_page);
    ::madvise(start + (run - pages.begin()) * page_size(), (end - run) * page_size(), MADV_DONTNEED);
    run = end;
  }
}

/// Keeps the pages of a mapping from being dropped just after they have become a private copy.
constinit ForkSafeMutex remapping_mutex;

std::byte* map_private(size_t length, int flags, int descriptor, uint64_t offset) {
  void* start =
      ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, descriptor, static_cast<off_t>(offset));
  if (start == MAP_FAILED) fail_with_errno();
  return static_cast<std::byte*>(start);
}

}  // namespace

MappedFile::MappedFile(const InputFile& file, const ArchiveReader& archive)
    : path_(std::filesystem::absolute(file.path())),
      first_status_(file.first_status()),
      fingerprint_(archive.fingerprint()),
      checked_status_time_(nanoseconds(first_status_.st_ctim)) {}

MappedFile::~MappedFile() {
  for (const auto& [address, mapping] : mappings_) ::munmap(mapping.start, mapping.length);
}

Ref<Storage> MappedFile::map(const InputFile& file, uint64_t offset, uint64_t size) {
  if (!file_) file_ = file;
  const size_t lead = offset % page_size();
  const size_t length = (lead + size + page_size() - 1) / page_size() * page_size();
  // Few pages are ever written, so no swap is reserved for copies of them all.
  std::byte* start = map_private(length, MAP_NORESERVE, file.descriptor(), offset - lead);
  mappings_.try_emplace(start + lead, start, length);
  return make_ref<Storage>(start + lead, size, Device(), shared_from_this());
}

std::optional<uint64_t> MappedFile::fingerprint() const {
  struct stat now{};
  const bool is_same = ::stat(path_.c_str(), &now) == 0 && now.st_dev == first_status_.st_dev &&
                       now.st_ino == first_status_.st_ino && nanoseconds(now.st_ctim) == checked_status_time_;
  return is_same ? std::optional(fingerprint_) : std::nullopt;
}

const MappedFile::Mapping* MappedFile::find_attached(const Storage& storage) const {
  const auto found = mappings_.find(storage.data());
  return found == mappings_.end() || found->second.is_detached ? nullptr : &found->second;
}

bool MappedFile::has_same_contents(const struct stat& now) const {
  if (now.st_size != first_status_.st_size) return false;
  // Renaming another file over this one is the usual way to deploy, and must not stall a server while it reads all.
  const bool was_only_unlinked = now.st_nlink < first_status_.st_nlink && has_same_size_and_date(now, first_status_);
  try {
    const ArchiveReader archive(*file_);
    if (archive.fingerprint() != fingerprint_) return false;
    for (const auto& [index, offset] : entry_offsets_) {
      const ArchiveEntry& entry = archive.entries().at(index);
      if (archive.data_offset(entry) != offset) return false;
      if (!was_only_unlinked) archive.open(entry).finish();
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

void MappedFile::check_unchanged() const {
  if (!file_) return;
  const struct stat now = file_->status();
  if (!was_modified_ && (nanoseconds(now.st_ctim) != checked_status_time_ || now.st_size != first_status_.st_size)) {
    // The verdict is final: something may have been derived from the wrong bytes, even if the right ones come back.
    if (has_same_contents(now)) {
      checked_status_time_ = nanoseconds(now.st_ctim);
    } else {
      was_modified_ = true;
    }
  }
  MODELRUN_CHECK(!was_modified_,
                 "the package '{}' was modified in place after it was loaded; load it again. To replace a package "
                 "that is in use, write a new file and rename it over the old one",
                 path_.string());
}

void MappedFile::detach(const Storage& storage) const {
  if (!is_mapped(storage)) return;
  const std::scoped_lock lock(remapping_mutex);
  const Mapping* mapping = find_attached(storage);
  if (mapping == nullptr) return;
  check_unchanged();
  const auto unmap = [&](std::byte* start) { ::munmap(start, mapping->length); };
  std::unique_ptr<std::byte, decltype(unmap)> copy(map_private(mapping->length, MAP_ANONYMOUS, -1, 0), unmap);
  copy_onto_zeros({mapping->start, mapping->length}, copy.get());
  check_unchanged();
  if (::mremap(copy.get(), mapping->length, mapping->length, MREMAP_MAYMOVE | MREMAP_FIXED, mapping->start) ==
      MAP_FAILED)
    fail_with_errno();
  std::ignore = copy.release();
  mapping->is_detached = true;
}

void MappedFile::release_pages(const Storage& storage) const {
  if (!is_mapped(storage)) return;
  const std::scoped_lock lock(remapping_mutex);
  if (const Mapping* mapping = find_attached(storage))
    drop_unwritten_pages(mapping->start, mapping->length / page_size());
}

}  // namespace modelrun::format
