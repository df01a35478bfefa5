#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include "backends/gpu/driver.h"

namespace modelrun::gpu {

/// One device's memory, cached, because the driver's own allocation is slow and its freeing stops the device.
/// The host frees a block long before the device has finished with it, so who may have it next depends on who may
/// still be using it. Thread-safe.
class Allocator {
 public:
  /// By capacity.
  using Blocks = std::multimap<size_t, void*>;

  /// A stretch of work on one queue. What it both allocates and frees, only it can reuse until it is closed, which
  /// the order of the queue makes safe.
  struct Lease {
    Queue* queue = nullptr;
    bool is_capturing = false;
    uint64_t ticket = 0;
    Blocks spare;
  };

  Allocator(Driver& driver, int device);

  void open(Lease& lease);
  /// The lease's work must be finished. Its spare blocks go to the caller, who keeps them or calls give_back().
  Blocks close(Lease& lease) noexcept;
  void give_back(Blocks blocks) noexcept;

  /// `lease` is the calling thread's, or null. Throws when the device is full even with the cache emptied.
  void* allocate(size_t bytes, Lease* lease);
  void free(void* block, Lease* lease) noexcept;
  void release_cache();

  /// Holds off release_cache(), which would spoil a capture.
  std::shared_lock<std::shared_mutex> forbid_release() { return std::shared_lock(releasing_); }

  size_t bytes_in_use() const;
  size_t bytes_cached() const;

 private:
  struct Origin {
    size_t capacity;
    uint64_t ticket;
  };
  /// A block that some other lease allocated, and that any lease up to `ticket` may still be using.
  struct Retired {
    void* block;
    size_t capacity;
    uint64_t ticket;
  };

  size_t capacity_for(size_t bytes) const;
  void* take(Blocks& blocks, size_t capacity, const Lease* lease);
  void* reuse(size_t capacity, Lease* lease);
  bool holds_too_much() const;

  Driver& driver_;
  const int device_;
  /// Blocks are then no larger than asked for, so that a checker of memory sees every overrun.
  const bool is_exact_;
  std::shared_mutex releasing_;

  mutable std::mutex mutex_;
  std::unordered_map<void*, Origin> live_;
  Blocks cached_;
  std::deque<Retired> retired_;
  std::set<uint64_t> open_tickets_;
  uint64_t last_ticket_ = 0;
  size_t total_bytes_ = 0;
  size_t cached_bytes_ = 0;
  size_t peak_bytes_in_use_ = 0;
};

}  // namespace modelrun::gpu
