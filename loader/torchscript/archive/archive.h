#pragma once

#include <modelrun/package.h>

#include "format/model_file.h"

namespace modelrun::torchscript {

/// The entries of a TorchScript file, by their names below its one folder. For one thread at a time.
class Archive {
 public:
  virtual ~Archive() = default;

  /// Of the whole file. The limits follow from it.
  virtual uint64_t size() const = 0;
  /// Sorted.
  virtual std::vector<std::string> names() const = 0;
  /// Empty if there is no such entry.
  virtual std::optional<uint64_t> size_of(const std::string& name) const = 0;
  /// These two need an entry that exists.
  virtual std::string read(const std::string& name) = 0;
  virtual Ref<Storage> storage(const std::string& name) = 0;

  /// An entry of code, a pickle or an extra file. Throws if it is absent, or once these come to more than their limit.
  std::string read_program(const std::string& name);

 private:
  uint64_t program_bytes_ = 0;
};

/// Null unless `file` is what torch.jit.save() writes. It must outlive the result.
std::unique_ptr<Archive> open_archive(format::ModelFile& file);

/// Throws for a version that is newer than any we know.
int64_t read_file_version(Archive& archive);
/// What torch.jit.save() was given as `_extra_files`.
Metadata read_extra_files(Archive& archive);

}  // namespace modelrun::torchscript
