#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

/// The numbers that docs/format.md states.
namespace modelrun::format {

static_assert(std::endian::native == std::endian::little, "weights and tables are used as they lie in the file");

/// The version that is written, and the newest that is read.
inline constexpr uint32_t kFormatVersion = 2;

inline constexpr const char* kWeightsEntry = "weights.bin";
inline constexpr const char* kProgramEntry = "program.fb";
inline constexpr uint64_t kStorageAlignment = 64;
/// The zero bytes that follow a storage in the weights entry.
constexpr uint64_t storage_padding(uint64_t size) { return -size % kStorageAlignment; }

inline constexpr uint64_t kMebibyte = uint64_t{1} << 20U;
inline constexpr uint64_t kMaxProgramBytes = 128 * kMebibyte;
/// Of types in types, values in values and blocks in blocks. It bounds the stack of all that walks them.
inline constexpr uint32_t kMaxNesting = 256;
/// How many bytes a stored tensor may describe beyond its storage's, by repeating elements or by being empty.
inline constexpr uint64_t kMaxRepeatedBytes = 256 * kMebibyte;

/// A file up to this size is read and checksummed whole, which frees the module from it.
inline constexpr uint64_t kMaxReadFileBytes = 4 * kMebibyte;

/// How much a program may describe once every shared string, type and value is counted at each of its uses.
constexpr uint64_t max_expanded_program(uint64_t program_bytes) { return 16 * kMebibyte + 16 * program_bytes; }

/// How many bytes an archive's entries may come to in memory. Also the most zeros that so many weights may leave out.
constexpr uint64_t max_decompressed_bytes(uint64_t archive_bytes) {
  return std::max(1024 * kMebibyte, 16 * archive_bytes);
}

}  // namespace modelrun::format
