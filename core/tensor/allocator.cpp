#include "core/tensor/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <new>

#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/base/machine.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kMaxSmallBlock = 16384;
constexpr size_t kSmallClasses = 12;
constexpr size_t kCachedBytesPerClass = size_t{256} << 10U;
constexpr size_t kHugePage = size_t{2} << 20U;
constexpr size_t kMaxCachedLargeBytes = size_t{512} << 20U;
constexpr size_t kMaxCachedLargeBlocks = 256;
constexpr size_t kMaxThreadLargeBytes = size_t{16} << 20U;
constexpr size_t kMaxThreadLargeBlock = size_t{2} << 20U;
constexpr size_t kMaxRequest = size_t{1} << 46U;

// AddressSanitizer sees an overrun or a use after free only in blocks of exact size that are not reused at once.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kCachesBlocks = false;
#else
constexpr bool kCachesBlocks = true;
#endif

[[noreturn]] void fail_out_of_memory(size_t bytes) { fail("out of memory: cannot allocate {} bytes", bytes); }

void* system_allocate(size_t bytes) {
  count_event(&Counters::system_allocations);
  void* block = ::operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
  if (block == nullptr) fail_out_of_memory(bytes);
  return block;
}

void system_free(void* block) { ::operator delete(block, std::align_val_t{kAlignment}); }

// Small blocks, which are mostly tensor headers and lists, sit in free lists that belong to one thread.

struct FreeBlock {
  FreeBlock* next;
};

class LargeBlockList;

/// Trivially destructible, so that it needs no guard on the fast path and still works while its thread exits.
struct ThreadHeap {
  std::array<FreeBlock*, kSmallClasses> free_lists;
  /// How many more bytes each list may take. All zero until the first allocation, and after the thread's clean-up.
  std::array<size_t, kSmallClasses> room;
  bool started;
  /// Allocated less freed on this thread, which is negative when it frees what others allocated.
  int64_t bytes_in_use;
  int64_t ceiling;
  /// What the innermost MemoryLimitScope was given, unless an outer one was given less.
  size_t limit;
  /// Null until the first allocation, and after the thread's clean-up.
  LargeBlockList* large_blocks;
};

constinit thread_local ThreadHeap thread_heap{{}, {}, false, 0, INT64_MAX, SIZE_MAX, nullptr};

/// Steps of 64 bytes up to 384, and then powers of two from 512.
size_t small_class(size_t bytes) {
  if (bytes <= 384) return bytes == 0 ? 0 : (bytes - 1) / kAlignment;
  return static_cast<size_t>(std::bit_width(bytes - 1)) - 3;
}

size_t small_capacity(size_t size_class) {
  return size_class < 6 ? (size_class + 1) * kAlignment : size_t{8} << size_class;
}

// Each large block starts with its capacity, since one may serve a smaller request. A thread keeps the few that a
// real-time call needs, which must not wait for another thread. The rest are shared by all threads.

struct LargeBlock {
  size_t capacity;

  void* payload() { return reinterpret_cast<std::byte*>(this) + kAlignment; }
  static LargeBlock* of(void* payload) {
    return reinterpret_cast<LargeBlock*>(static_cast<std::byte*>(payload) - kAlignment);
  }
};

/// Huge pages make first touches and streaming reads of weights cheaper. They need an aligned mapping.
void* map_huge_pages(size_t bytes) {
  count_event(&Counters::system_allocations);
  void* mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail_out_of_memory(bytes);
  const size_t lead = (kHugePage - reinterpret_cast<uintptr_t>(mapping) % kHugePage) % kHugePage;
  std::byte* block = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(block + bytes, kHugePage - lead);
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

LargeBlock* new_large_block(size_t bytes) {
  // Sixteen sizes to a doubling, so that changing shapes find their blocks again.
  const size_t step = std::bit_floor(bytes) / 16;
  const size_t capacity = (bytes + step - 1) / step * step;
  return new (capacity >= kHugePage ? map_huge_pages(capacity) : system_allocate(capacity)) LargeBlock{capacity};
}

void delete_large_block(LargeBlock* block) {
  if (block->capacity >= kHugePage) {
    munmap(block, block->capacity);
  } else {
    system_free(block);
  }
}

class LargeBlockList {
 public:
  explicit LargeBlockList(size_t max_bytes) : max_bytes_(max_bytes) {}

  /// The tightest block that wastes no more than it holds. Among equals the newest, which is likeliest in cache.
  LargeBlock* take(size_t bytes) {
    size_t best = count_;
    for (size_t index = 0; index < count_; ++index) {
      const size_t capacity = entries_[index].capacity;
      if (capacity >= bytes && capacity <= 2 * bytes && (best == count_ || capacity <= entries_[best].capacity))
        best = index;
    }
    return best == count_ ? nullptr : remove(best);
  }

  /// Makes room by passing the oldest blocks to `evict`.
  void give(LargeBlock* block, void (*evict)(LargeBlock*)) {
    while (count_ == entries_.size() || bytes_ + block->capacity > max_bytes_) evict(remove(0));
    entries_[count_++] = {block, block->capacity};
    bytes_ += block->capacity;
  }

  void clear(void (*evict)(LargeBlock*)) {
    while (count_ > 0) evict(remove(count_ - 1));
  }

 private:
  struct Entry {
    LargeBlock* block;
    size_t capacity;
  };

  LargeBlock* remove(size_t index) {
    const Entry entry = entries_[index];
    std::copy(entries_.begin() + index + 1, entries_.begin() + count_, entries_.begin() + index);
    --count_;
    bytes_ -= entry.capacity;
    return entry.block;
  }

  const size_t max_bytes_;
  /// Oldest first.
  std::array<Entry, kMaxCachedLargeBlocks> entries_{};
  size_t count_ = 0;
  size_t bytes_ = 0;
};

struct SharedBlocks {
  ForkSafeMutex mutex;
  LargeBlockList list{kMaxCachedLargeBytes};
};

SharedBlocks& shared_blocks() {
  // Never destroyed: tensors in static variables are freed later than any destructor of ours could run.
  static auto* const shared = new SharedBlocks;
  return *shared;
}

void share_block(LargeBlock* block) {
  if (block->capacity > kMaxCachedLargeBytes) return delete_large_block(block);
  const std::scoped_lock lock(shared_blocks().mutex);
  shared_blocks().list.give(block, delete_large_block);
}

class ThreadHeapOwner {
 public:
  ThreadHeapOwner() {
    thread_heap.started = true;
    thread_heap.room.fill(kCachedBytesPerClass);
    thread_heap.large_blocks = &large_blocks_;
  }
  ThreadHeapOwner(const ThreadHeapOwner&) = delete;
  ThreadHeapOwner& operator=(const ThreadHeapOwner&) = delete;
  ~ThreadHeapOwner() {
    thread_heap.room = {};
    thread_heap.large_blocks = nullptr;
    large_blocks_.clear(share_block);
    for (FreeBlock*& head : thread_heap.free_lists) {
      while (head != nullptr) system_free(std::exchange(head, head->next));
    }
  }

 private:
  LargeBlockList large_blocks_{kMaxThreadLargeBytes};
};

void start_thread_heap() {
  if (!thread_heap.started) thread_local const auto owner = std::make_unique<ThreadHeapOwner>();
}

[[gnu::noinline]] void* new_small_block(size_t size_class) {
  start_thread_heap();
  return system_allocate(small_capacity(size_class));
}

[[gnu::noinline]] void* allocate_large(size_t bytes) {
  start_thread_heap();
  bytes += kAlignment;
  LargeBlock* block = thread_heap.large_blocks != nullptr ? thread_heap.large_blocks->take(bytes) : nullptr;
  if (block == nullptr) {
    const std::scoped_lock lock(shared_blocks().mutex);
    block = shared_blocks().list.take(bytes);
  }
  return (block != nullptr ? block : new_large_block(bytes))->payload();
}

[[gnu::noinline]] void free_large(LargeBlock* block) {
  if (thread_heap.large_blocks == nullptr || block->capacity > kMaxThreadLargeBlock) return share_block(block);
  thread_heap.large_blocks->give(block, share_block);
}

void check_limit(const ThreadHeap& heap, size_t bytes) {
  if (bytes > kMaxRequest) [[unlikely]]
    fail_out_of_memory(bytes);
  MODELRUN_CHECK(heap.bytes_in_use + static_cast<int64_t>(bytes) <= heap.ceiling,
                 "out of memory: {} more bytes would take the call past its memory limit", bytes);
}

}  // namespace

void* cached_allocate(size_t bytes) {
  ThreadHeap& heap = thread_heap;
  check_limit(heap, bytes);
  void* block = nullptr;
  if (!kCachesBlocks) {
    block = system_allocate(bytes);
  } else if (bytes > kMaxSmallBlock) {
    block = allocate_large(bytes);
  } else if (const size_t size_class = small_class(bytes); heap.free_lists[size_class] != nullptr) {
    block = std::exchange(heap.free_lists[size_class], heap.free_lists[size_class]->next);
    heap.room[size_class] += small_capacity(size_class);
  } else {
    block = new_small_block(size_class);
  }
  heap.bytes_in_use += static_cast<int64_t>(bytes);
  return block;
}

void cached_free(void* block, size_t bytes) noexcept {
  ThreadHeap& heap = thread_heap;
  heap.bytes_in_use -= static_cast<int64_t>(bytes);
  if (!kCachesBlocks) return system_free(block);
  if (bytes > kMaxSmallBlock) return free_large(LargeBlock::of(block));
  const size_t size_class = small_class(bytes);
  const size_t capacity = small_capacity(size_class);
  if (heap.room[size_class] < capacity) return system_free(block);
  heap.room[size_class] -= capacity;
  heap.free_lists[size_class] = new (block) FreeBlock{heap.free_lists[size_class]};
}

size_t default_memory_limit() { return usable_memory() / 4 * 3; }

MemoryLimitScope::MemoryLimitScope(size_t limit)
    : previous_ceiling_(thread_heap.ceiling), previous_limit_(thread_heap.limit) {
  thread_heap.limit = std::min(limit, previous_limit_);
  const auto allowed = static_cast<int64_t>(std::min(limit, kMaxRequest));
  thread_heap.ceiling = std::min(previous_ceiling_, thread_heap.bytes_in_use + allowed);
}

MemoryLimitScope::~MemoryLimitScope() {
  thread_heap.ceiling = previous_ceiling_;
  thread_heap.limit = previous_limit_;
}

size_t view_limit() {
  constexpr size_t kFactor = 64;
  constexpr size_t kMinLimit = size_t{256} << 10U;
  return std::clamp(thread_heap.limit, kMinLimit, SIZE_MAX / kFactor) * kFactor;
}

size_t memory_allowance() {
  const ThreadHeap& heap = thread_heap;
  return heap.ceiling == INT64_MAX ? kMaxRequest : std::max<int64_t>(heap.ceiling - heap.bytes_in_use, 0);
}

void check_memory(size_t bytes) { check_limit(thread_heap, bytes); }

void charge_memory(size_t bytes) {
  check_limit(thread_heap, bytes);
  thread_heap.bytes_in_use += static_cast<int64_t>(bytes);
}

void refund_memory(size_t bytes) noexcept { thread_heap.bytes_in_use -= static_cast<int64_t>(bytes); }

void trim_memory_cache() {
  if (thread_heap.large_blocks != nullptr) thread_heap.large_blocks->clear(delete_large_block);
  const std::scoped_lock lock(shared_blocks().mutex);
  shared_blocks().list.clear(delete_large_block);
}

}  // namespace modelrun
