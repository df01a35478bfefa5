#include "format/weights.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "format/limits.h"

namespace modelrun::format {
namespace {

bool same_time(const timespec& a, const timespec& b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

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

class ReadWeights final : public Weights {
 public:
  ReadWeights(const std::filesystem::path& path, EntryReader reader)
      : Weights(path), memory_(make_ref<Storage>(reader.remaining(), Device())) {
    reader.read({memory_->data(), memory_->size()});
    reader.finish();
  }

  std::byte* data() const override { return memory_->data(); }
  void check_unchanged() const override {}
  void release_pages(const Storage& /*storage*/) const override {}

 private:
  Ref<Storage> memory_;
};

class MappedWeights final : public Weights {
 public:
  MappedWeights(const std::filesystem::path& path, InputFile file, uint64_t offset, const ArchiveEntry& entry)
      : Weights(path),
        file_(std::move(file)),
        offset_(offset),
        length_(offset + entry.size),
        checksum_(entry.checksum) {
    // Few pages are ever written, so no swap is reserved for copies of them all.
    void* mapping =
        ::mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file_.descriptor(), 0);
    if (mapping == MAP_FAILED) fail_with_errno();
    mapping_ = static_cast<std::byte*>(mapping);
  }
  MappedWeights(const MappedWeights&) = delete;
  MappedWeights& operator=(const MappedWeights&) = delete;
  ~MappedWeights() override { ::munmap(mapping_, length_); }

  std::byte* data() const override { return mapping_ + offset_; }

  void check_unchanged() const override {
    const struct stat& then = file_.first_status();
    const struct stat now = file_.status();
    // Renaming another file over this one is harmless, and moves only the status time. So does `cp -p` of a file with
    // the same size and date, which the checksum in the header tells apart.
    const bool unchanged = now.st_size == then.st_size && same_time(now.st_mtim, then.st_mtim) &&
                           (same_time(now.st_ctim, then.st_ctim) || leading_entry_checksum(file_) == checksum_);
    MODELRUN_CHECK(unchanged,
                   "the package '{}' was modified in place after it was loaded; load it again. To replace a package "
                   "that is in use, write a new file and rename it over the old one",
                   path().string());
  }

  void release_pages(const Storage& storage) const override {
    const uintptr_t begin = reinterpret_cast<uintptr_t>(storage.data()) - reinterpret_cast<uintptr_t>(mapping_);
    if (begin > length_ || storage.size() > length_ - begin) return;
    // The first and last pages may also hold other storages.
    const size_t first = (begin + page_size() - 1) / page_size();
    const size_t last = (begin + storage.size()) / page_size();
    if (first < last) drop_unwritten_pages(mapping_ + first * page_size(), last - first);
  }

 private:
  InputFile file_;
  size_t offset_;
  size_t length_;
  uint32_t checksum_;
  std::byte* mapping_ = nullptr;
};

}  // namespace

void check_decompressed_size(const InputFile& file, const ArchiveEntry& entry) {
  const uint64_t limit = max_decompressed_bytes(file.size());
  MODELRUN_CHECK(entry.size <= limit,
                 "its entry '{}' decompresses to {} bytes, and the limit for a file of this size is {}; zip it without "
                 "compression",
                 entry.name, entry.size, limit);
}

std::shared_ptr<const Weights> Weights::load(const std::filesystem::path& path, InputFile file,
                                             const ArchiveReader& archive, const ArchiveEntry& entry) {
  const std::optional<uint64_t> offset = leading_entry_offset(file, entry);
  if (entry.size > kMaxReadWeightBytes && offset && *offset % kStorageAlignment == 0) {
    return std::make_shared<MappedWeights>(path, std::move(file), *offset, entry);
  }
  check_decompressed_size(file, entry);
  return std::make_shared<ReadWeights>(path, archive.open(entry));
}

}  // namespace modelrun::format
