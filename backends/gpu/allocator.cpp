#include "backends/gpu/allocator.h"

#include <bit>
#include <cstdlib>

#include "core/base/check.h"
#include "core/base/rounding.h"
#include "core/dispatch/context.h"

namespace modelrun::gpu {
namespace {

constexpr size_t kMinBlock = 512;
constexpr size_t kMaxRequest = size_t{1} << 46U;
/// The cache may grow to the most that was ever in use, or to this.
constexpr size_t kMinCacheLimit = size_t{256} << 20U;

}  // namespace

Allocator::Allocator(Driver& driver, int device)
    : driver_(driver), device_(device), is_exact_(secure_getenv("MODELRUN_GPU_EXACT_BLOCKS") != nullptr) {}

size_t Allocator::capacity_for(size_t bytes) const {
  // Atomic updates reach the whole word around an element.
  const auto wanted = static_cast<int64_t>(bytes);
  if (is_exact_) return round_up(std::max<int64_t>(wanted, 1), sizeof(uint32_t));
  // Eight sizes to a doubling, so that changing shapes find their blocks again.
  return round_up(std::max<int64_t>(wanted, 1), static_cast<int64_t>(std::max(std::bit_floor(bytes) / 8, kMinBlock)));
}

void Allocator::open(Lease& lease) {
  const std::scoped_lock lock(mutex_);
  lease.ticket = ++last_ticket_;
  open_tickets_.insert(lease.ticket);
}

Allocator::Blocks Allocator::close(Lease& lease) noexcept {
  const std::scoped_lock lock(mutex_);
  open_tickets_.erase(lease.ticket);
  while (!retired_.empty() && (open_tickets_.empty() || retired_.front().ticket < *open_tickets_.begin())) {
    cached_.emplace(retired_.front().capacity, retired_.front().block);
    cached_bytes_ += retired_.front().capacity;
    retired_.pop_front();
  }
  return std::exchange(lease.spare, {});
}

void Allocator::give_back(Blocks blocks) noexcept {
  const std::scoped_lock lock(mutex_);
  for (const auto& [capacity, block] : blocks) cached_bytes_ += capacity;
  cached_.merge(blocks);
}

void* Allocator::take(Blocks& blocks, size_t capacity, const Lease* lease) {
  const auto found = blocks.lower_bound(capacity);
  if (found == blocks.end() || found->first > capacity + (is_exact_ ? 0 : capacity / 2)) return nullptr;
  void* block = found->second;
  live_[block] = {found->first, lease != nullptr ? lease->ticket : 0};
  if (&blocks == &cached_) cached_bytes_ -= found->first;
  blocks.erase(found);
  peak_bytes_in_use_ = std::max(peak_bytes_in_use_, total_bytes_ - cached_bytes_);
  return block;
}

void* Allocator::reuse(size_t capacity, Lease* lease) {
  const std::scoped_lock lock(mutex_);
  void* block = lease != nullptr ? take(lease->spare, capacity, lease) : nullptr;
  return block != nullptr ? block : take(cached_, capacity, lease);
}

bool Allocator::holds_too_much() const {
  const std::scoped_lock lock(mutex_);
  return cached_bytes_ > std::max(kMinCacheLimit, peak_bytes_in_use_);
}

void* Allocator::allocate(size_t bytes, Lease* lease) {
  const size_t capacity = capacity_for(std::min(bytes, kMaxRequest));
  if (void* block = reuse(capacity, lease)) return block;

  const bool may_release = lease == nullptr || !lease->is_capturing;
  if (may_release && holds_too_much()) release_cache();
  count_event(&Counters::system_allocations);
  void* block = driver_.allocate(device_, capacity);
  if (block == nullptr && may_release) {
    if (lease != nullptr) {
      lease->queue->finish();
      give_back(std::exchange(lease->spare, {}));
    }
    release_cache();
    block = driver_.allocate(device_, capacity);
  }
  MODELRUN_CHECK(block != nullptr,
                 "out of memory on cuda:{}: cannot allocate {} bytes, with {} of {} in use by modelrun", device_, bytes,
                 bytes_in_use(), driver_.memory_bytes(device_));

  const std::scoped_lock lock(mutex_);
  total_bytes_ += capacity;
  Blocks fresh{{capacity, block}};
  return take(fresh, capacity, lease);
}

void Allocator::free(void* block, Lease* lease) noexcept {
  const std::scoped_lock lock(mutex_);
  const Origin origin = live_.extract(block).mapped();
  if (lease != nullptr && origin.ticket == lease->ticket) {
    lease->spare.emplace(origin.capacity, block);
  } else if (open_tickets_.empty()) {
    cached_.emplace(origin.capacity, block);
    cached_bytes_ += origin.capacity;
  } else {
    retired_.push_back({block, origin.capacity, last_ticket_});
  }
}

void Allocator::release_cache() {
  const std::scoped_lock no_captures(releasing_);
  Blocks blocks;
  {
    const std::scoped_lock lock(mutex_);
    blocks.swap(cached_);
    total_bytes_ -= std::exchange(cached_bytes_, 0);
  }
  for (const auto& [capacity, block] : blocks) driver_.free(device_, block);
}

size_t Allocator::bytes_in_use() const {
  const std::scoped_lock lock(mutex_);
  return total_bytes_ - cached_bytes_;
}

size_t Allocator::bytes_cached() const {
  const std::scoped_lock lock(mutex_);
  return cached_bytes_;
}

}  // namespace modelrun::gpu
