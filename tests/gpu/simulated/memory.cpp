#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGuardBytes = 64;
/// NaN as any float, and -1 as an integer.
constexpr std::byte kFiller{0xff};
/// Filling more of a new block than this would only make the tests of a full device slow.
constexpr size_t kMaxFilledBytes = size_t{4} << 20U;

/// What sets a device's address apart from the real one. No host address has this bit.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62U;

std::byte* reserve() {
  void* mapping =
      mmap(nullptr, Memory::kCapacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapping != MAP_FAILED, "address space");
  return static_cast<std::byte*>(mapping);
}

size_t end_of(size_t offset, size_t bytes) {
  return (offset + bytes + kGuardBytes + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Memory::Memory()
    : contents_(reserve()),
      addresses_(std::bit_cast<std::byte*>(reinterpret_cast<uintptr_t>(contents_) | kDeviceBit)) {}

bool Memory::holds(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(addresses_) < kCapacity;
}

void* Memory::allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  size_t offset = next_offset_;
  if (end_of(offset, bytes) > kCapacity || blocks_.lower_bound(offset) != blocks_.end()) {
    offset = 0;
    for (const auto& [start, size] : blocks_) {
      if (end_of(offset, bytes) <= start) break;
      offset = end_of(start, size);
    }
    if (end_of(offset, bytes) > kCapacity) return nullptr;
  }
  blocks_[offset] = bytes;
  next_offset_ = end_of(offset, bytes);
  std::fill_n(contents_ + offset, std::min(bytes, kMaxFilledBytes), kFiller);
  std::fill_n(contents_ + offset + bytes, kGuardBytes, kFiller);
  return addresses_ + offset;
}

void Memory::free(void* block) {
  const std::scoped_lock lock(mutex_);
  blocks_.erase(static_cast<std::byte*>(block) - addresses_);
}

void* Memory::Access::reach(const void* address) {
  if (!memory_.holds(address)) return nullptr;
  const auto offset = static_cast<size_t>(static_cast<const std::byte*>(address) - memory_.addresses_);
  const std::scoped_lock lock(memory_.mutex_);
  auto block = memory_.blocks_.upper_bound(offset);
  if (block == memory_.blocks_.begin()) return nullptr;
  --block;
  if (offset > block->first + block->second) return nullptr;
  guards_.push_back(memory_.contents_ + block->first + block->second);
  return memory_.contents_ + offset;
}

void* Memory::Access::operator()(const void* address) {
  if (!memory_.holds(address)) return const_cast<void*>(address);
  void* real = reach(address);
  require(real != nullptr, "an address in a block");
  return real;
}

// A word may be small members under padding that still holds the top of an old address. Translating it changes only
// the padding, and it need not lie in a block. A true pointer that does not is left as it is, and faults when used.
void Memory::Access::translate(std::span<uintptr_t> words) {
  for (uintptr_t& word : words)
    if (void* real = reach(std::bit_cast<const void*>(word))) word = reinterpret_cast<uintptr_t>(real);
}

void Memory::Access::check_guards() const {
  for (const std::byte* guard : guards_) {
    require(std::count(guard, guard + kGuardBytes, kFiller) == kGuardBytes, "that nothing is written past a block");
  }
}

}  // namespace modelrun::simulated
