#include <modelrun/files.h>

#include "format/foreign.h"
#include "format/limits.h"
#include "format/program.h"
#include "format/weights.h"

namespace modelrun {
namespace {

using namespace format;

ArchiveReader open_archive(const std::filesystem::path& path, const InputFile& file) {
  if (!has_zip_signature(file.head(4))) throw Error(explain_foreign_file(path, file));
  return ArchiveReader(file);
}

/// A package whose program has been read, and has a good checksum and a known version.
struct OpenPackage {
  explicit OpenPackage(const std::filesystem::path& path) : file(path), archive(open_archive(path, file)) {
    const ArchiveEntry* entry = archive.find(kProgramEntry);
    if (entry == nullptr) throw Error(explain_foreign_archive(path, archive));
    MODELRUN_CHECK(entry->size <= kMaxProgramBytes, "the program is larger than the limit of {} MiB",
                   kMaxProgramBytes / kMebibyte);
    program.resize(entry->size);
    EntryReader reader = archive.open(*entry);
    reader.read(program);
    reader.finish();
    // A newer version may keep its weights elsewhere, so this comes before looking for them.
    check_format_version(program);
    weights = archive.find(kWeightsEntry);
    MODELRUN_CHECK(weights != nullptr, "the package has no entry '{}'", kWeightsEntry);
  }

  InputFile file;
  ArchiveReader archive;
  std::vector<std::byte> program;
  const ArchiveEntry* weights = nullptr;
};

}  // namespace

Package read_package(const std::filesystem::path& path) {
  return naming_file("load", path, [&] {
    OpenPackage open(path);
    const auto weights = Weights::load(path, std::move(open.file), open.archive, *open.weights);
    Package package = decode_program(open.program, open.weights->size, [&](size_t, uint64_t offset, uint64_t size) {
      return make_ref<Storage>(weights->data() + offset, size, Device(), weights);
    });
    package.file = weights;
    return package;
  });
}

void verify_weights(const std::filesystem::path& package) {
  naming_file("verify", package, [&] {
    const OpenPackage open(package);
    check_decompressed_size(open.file, *open.weights);
    open.archive.open(*open.weights).finish();
  });
}

void write_package(const Package& package, const std::filesystem::path& path) {
  naming_file("write", path, [&] {
    if (package.file) package.file->check_unchanged();
    const EncodedProgram encoded = encode_program(package);

    static constexpr std::byte kZeros[kStorageAlignment] = {};
    std::vector<Bytes> weights;
    uint64_t weight_bytes = 0;
    for (const Ref<Storage>& storage : encoded.storages) {
      weights.emplace_back(storage->data(), storage->size());
      weights.emplace_back(kZeros, storage_padding(storage->size()));
      weight_bytes += storage->size() + storage_padding(storage->size());
    }
    // The reader holds the rules and limits, so asking it ensures that no file is written that cannot be read.
    decode_program(encoded.program, weight_bytes,
                   [&](size_t index, uint64_t, uint64_t) { return encoded.storages[index]; });

    const NewEntry entries[] = {{kWeightsEntry, std::move(weights)}, {kProgramEntry, {encoded.program}}};
    write_archive(path, entries, FirstEntry::PageAligned);
  });
}

}  // namespace modelrun
