#pragma once

#include <chrono>

#include "format/limits.h"

/// The numbers that docs/torchscript.md states.
namespace modelrun::torchscript {

inline constexpr int64_t kNewestFileVersion = 10;

/// The code, the pickles and the extra files together, once decompressed.
constexpr uint64_t max_program_bytes(uint64_t file_bytes) {
  return std::min(format::max_expanded_program(file_bytes), format::kMaxProgramBytes);
}
/// Source text takes some fifty times its size to parse and compile.
inline constexpr uint64_t kMaxCodeBytes = 32 * format::kMebibyte;
/// Debug entries beyond this are left unread, and errors then name lines of the archive's own code.
inline constexpr uint64_t kMaxDebugBytes = 64 * format::kMebibyte;

/// The values that a pickle's objects hold, with each shared container counted at every use.
inline constexpr uint64_t kMaxExpandedValues = uint64_t{1} << 27U;

/// Of all the objects in a pickle together.
inline constexpr size_t kMaxAttributes = 8'000'000;

/// Of a class, a function or a storage.
inline constexpr size_t kMaxNameBytes = 1024;

/// Of one type, with each of its parts counted at every use.
inline constexpr int64_t kMaxTypeParts = 4096;
inline constexpr int kMaxTypeDepth = 64;

/// How many nodes, variables and parts of types compiling may make, at first and for each byte of code.
inline constexpr int64_t kBaseCompileSteps = 1'000'000;
inline constexpr int64_t kCompileStepsPerByte = 4;

/// For all of a file's `__setstate__` methods together.
inline constexpr std::chrono::seconds kSetStateTime{10};
constexpr uint64_t max_setstate_bytes(uint64_t file_bytes) { return 256 * format::kMebibyte + 4 * file_bytes; }

}  // namespace modelrun::torchscript
