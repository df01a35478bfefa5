#include "loader/torchscript/archive/archive.h"

#include <charconv>
#include <ranges>

#include "core/base/check.h"
#include "loader/torchscript/limits.h"

namespace modelrun::torchscript {
namespace {

class ZipArchive final : public Archive {
 public:
  ZipArchive(format::ModelFile& file, std::string_view folder) : file_(file) {
    for (const format::ArchiveEntry& entry : file.archive().entries()) {
      if (entry.name.starts_with(folder) && !entry.name.ends_with('/'))
        entries_.emplace(entry.name.substr(folder.size()), &entry);
    }
  }

  uint64_t size() const override { return file_.file().size(); }
  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) names.push_back(name);
    return names;
  }
  std::optional<uint64_t> size_of(const std::string& name) const override {
    const auto found = entries_.find(name);
    return found == entries_.end() ? std::nullopt : std::optional(found->second->size);
  }
  std::string read(const std::string& name) override { return file_.read(*entries_.at(name), UINT64_MAX); }
  Ref<Storage> storage(const std::string& name) override { return file_.storage(*entries_.at(name)); }

 private:
  format::ModelFile& file_;
  std::map<std::string, const format::ArchiveEntry*> entries_;
};

}  // namespace

std::string Archive::read_program(const std::string& name) {
  const std::optional<uint64_t> bytes = size_of(name);
  MODELRUN_CHECK(bytes, "the TorchScript archive has no entry '{}'", name);
  const uint64_t limit = max_program_bytes(size());
  MODELRUN_CHECK(*bytes <= limit - program_bytes_,
                 "its code, pickles and extra files come to more than the limit of {} MiB, at '{}'",
                 limit / format::kMebibyte, name);
  program_bytes_ += *bytes;
  return read(name);
}

std::unique_ptr<Archive> open_archive(format::ModelFile& file) {
  constexpr std::string_view kMarker = "constants.pkl";
  // A file for the mobile interpreter has a second one, further down.
  std::optional<std::string_view> folder;
  for (const format::ArchiveEntry& entry : file.archive().entries()) {
    const std::string_view name = entry.name;
    const std::string_view parent = name.substr(0, name.rfind('/') + 1);
    if (name.substr(parent.size()) == kMarker && (!folder || parent.size() < folder->size())) folder = parent;
  }
  return folder ? std::make_unique<ZipArchive>(file, *folder) : nullptr;
}

int64_t read_file_version(Archive& archive) {
  const std::string text = archive.read_program(archive.size_of(".data/version") ? ".data/version" : "version");
  int64_t version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  MODELRUN_CHECK(version >= 1, "the TorchScript archive's version is not a number");
  MODELRUN_CHECK(version <= kNewestFileVersion, "it has version {} of TorchScript's format, and the newest known is {}",
                 version, kNewestFileVersion);
  MODELRUN_CHECK(!archive.size_of("byteorder") || archive.read_program("byteorder") == "little",
                 "it was saved on a big-endian machine");
  return version;
}

Metadata read_extra_files(Archive& archive) {
  constexpr std::string_view kFolder = "extra/";
  Metadata files;
  for (const std::string& name : archive.names()) {
    if (name.starts_with(kFolder)) files[name.substr(kFolder.size())] = archive.read_program(name);
  }
  return files;
}

}  // namespace modelrun::torchscript
