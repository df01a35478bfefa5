#include "core/tensor/zero_storage.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/base/check.h"

namespace modelrun {
namespace {

/// Smaller storages come from the allocator's cache, which is cheaper than a mapping.
constexpr size_t kMinMappedBytes = size_t{256} << 10U;
constexpr size_t kPageBytes = 4096;

}  // namespace

bool is_all_zero(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         (bytes[0] == std::byte{0} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Ref<Storage> zero_storage(size_t bytes) {
  if (bytes < kMinMappedBytes) {
    Ref<Storage> storage = make_ref<Storage>(bytes, Device());
    std::memset(storage->data(), 0, bytes);
    return storage;
  }
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MODELRUN_CHECK(start != MAP_FAILED, "out of memory: cannot allocate {} bytes", bytes);
  return make_ref<Storage>(start, bytes, Device(),
                           std::shared_ptr<void>(start, [bytes](void* mapping) { munmap(mapping, bytes); }));
}

void copy_onto_zeros(std::span<const std::byte> source, std::byte* destination) {
  for (size_t offset = 0; offset < source.size(); offset += kPageBytes) {
    const std::span<const std::byte> page = source.subspan(offset, std::min(kPageBytes, source.size() - offset));
    if (!is_all_zero(page)) std::ranges::copy(page, destination + offset);
  }
}

Ref<Storage> sparse_copy(const Storage& storage) {
  Ref<Storage> copy = zero_storage(storage.size());
  copy_onto_zeros({storage.data(), storage.size()}, copy->data());
  return copy;
}

}  // namespace modelrun
