#pragma once

#include <modelrun/storage.h>

#include <span>

/// Host storages in which zeros take no memory until they are written, as a model's empty cache should not.
namespace modelrun {

bool is_all_zero(std::span<const std::byte> bytes);

Ref<Storage> zero_storage(size_t bytes);
/// Copies `source` into memory that is all zeros, and leaves alone the pages that are to stay so.
void copy_onto_zeros(std::span<const std::byte> source, std::byte* destination);
/// A copy of a host storage that leaves its pages of zeros unwritten.
Ref<Storage> sparse_copy(const Storage& storage);

}  // namespace modelrun
