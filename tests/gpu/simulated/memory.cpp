#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGuardBytes = 64;
/// NaN as any float, and -1 as an integer.
constexpr std::byte kFiller{0xff};
/// Filling more of a new block than this would only make the tests of a full device slow.
constexpr size_t kMostFilledBytes = size_t{4} << 20U;

std::byte* reserve(int protection) {
  void* mapping = mmap(nullptr, Memory::kCapacity, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapping != MAP_FAILED, "address space");
  return static_cast<std::byte*>(mapping);
}

size_t end_of(size_t offset, size_t bytes) {
  return (offset + bytes + kGuardBytes + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Memory::Memory() : addresses_(reserve(PROT_NONE)), contents_(reserve(PROT_READ | PROT_WRITE)) {}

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
  std::fill_n(contents_ + offset, std::min(bytes, kMostFilledBytes), kFiller);
  std::fill_n(contents_ + offset + bytes, kGuardBytes, kFiller);
  return addresses_ + offset;
}

void Memory::free(void* block) {
  const std::scoped_lock lock(mutex_);
  blocks_.erase(static_cast<std::byte*>(block) - addresses_);
}

void* Memory::Access::operator()(const void* address) {
  if (!memory_.holds(address)) return const_cast<void*>(address);
  const auto offset = static_cast<size_t>(static_cast<const std::byte*>(address) - memory_.addresses_);
  const std::scoped_lock lock(memory_.mutex_);
  auto block = memory_.blocks_.upper_bound(offset);
  require(block != memory_.blocks_.begin(), "an address in a block");
  --block;
  require(offset <= block->first + block->second, "an address in a block");
  guards_.push_back(memory_.contents_ + block->first + block->second);
  return memory_.contents_ + offset;
}

void Memory::Access::translate(std::span<uintptr_t> words) {
  for (uintptr_t& word : words) {
    word = reinterpret_cast<uintptr_t>((*this)(reinterpret_cast<void*>(word)));  // NOLINT(performance-no-int-to-ptr)
  }
}

void Memory::Access::check_guards() const {
  for (const std::byte* guard : guards_) {
    require(std::count(guard, guard + kGuardBytes, kFiller) == kGuardBytes, "that nothing is written past a block");
  }
}

}  // namespace modelrun::simulated
