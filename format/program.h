#pragma once

#include <modelrun/package.h>

#include "core/base/function_ref.h"
#include "format/file.h"

/// A Package as the FlatBuffer of package.fbs, and the bytes of its tensors.
namespace modelrun::format {

struct EncodedProgram {
  std::vector<std::byte> program;
  /// The used part of each storage that is not left out as zeros, in host memory. The weights entry holds them in
  /// order, each padded to 64 bytes.
  std::vector<Ref<Storage>> storages;
};

/// Whether the table of strings can hold `text`.
bool is_utf8(const std::string& text);

EncodedProgram encode_program(const Package& package);

/// Gives the program's storage number `index`, which is `size` bytes at `offset` in the weights entry.
using StorageSource = FunctionRef<Ref<Storage>(size_t index, uint64_t offset, uint64_t size)>;

/// Throws unless `program` is a program of a version that can be read. Cheap.
void check_format_version(Bytes program);

/// Trusts nothing in `program`, which must be 8-byte aligned, and takes time and memory in proportion to its size.
Package decode_program(Bytes program, uint64_t weight_bytes, StorageSource storage_source);

}  // namespace modelrun::format
