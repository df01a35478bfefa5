#include "format/package.h"

#include <modelrun/files.h>

#include "format/foreign.h"
#include "format/limits.h"
#include "format/program.h"

namespace modelrun {
namespace {

using namespace format;

/// A package whose program has been read, and has a good checksum and a known version.
struct OpenPackage {
  explicit OpenPackage(ModelFile& file) {
    const ArchiveEntry* entry = file.archive().find(kProgramEntry);
    if (entry == nullptr) throw Error(explain_foreign_archive(file.file().path(), file.archive()));
    program = file.read(*entry, kMaxProgramBytes);
    // A newer version may keep its weights elsewhere, so this comes before looking for them.
    check_format_version(bytes_of(program));
    weights = file.archive().find(kWeightsEntry);
    MODELRUN_CHECK(weights != nullptr, "the package has no entry '{}'", kWeightsEntry);
  }

  std::string program;
  const ArchiveEntry* weights = nullptr;
};

template <class Destination>
void write_package_to(const Package& package, Destination& destination) {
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
  write_archive(destination, entries, FirstEntry::PageAligned);
}

}  // namespace

Package format::read_package(ModelFile& file) {
  const OpenPackage open(file);
  Package package =
      decode_program(bytes_of(open.program), open.weights->size,
                     [&](size_t, uint64_t offset, uint64_t size) { return file.storage(*open.weights, offset, size); });
  package.file = file.package_file();
  return package;
}

void verify_weights(const std::filesystem::path& package) {
  naming_file("verify", package, [&] {
    ModelFile file{InputFile(package)};
    for (const ArchiveEntry& entry : file.archive().entries()) file.verify(entry);
  });
}

void write_package(const Package& package, const std::filesystem::path& path) {
  naming_file("write", path, [&] { write_package_to(package, path); });
}

void write_package(const Package& package, std::ostream& stream) {
  naming_task("write the package", [&] { write_package_to(package, stream); });
}

}  // namespace modelrun
