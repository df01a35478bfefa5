#pragma once

#include <modelrun/device.h>

#include <atomic>
#include <vector>

#include "backends/gpu/allocator.h"
#include "backends/gpu/kernels/fault.h"
#include "backends/gpu/merging_queue.h"
#include "backends/gpu/plan_cache.h"

namespace modelrun::gpu {

/// Things that are slow to make and are never destroyed, between their uses. Thread-safe.
template <class T>
class IdlePool {
 public:
  /// The result comes back to the pool when its last owner lets go.
  template <class Make>
  std::shared_ptr<T> borrow(const Make& make) {
    std::unique_ptr<T> item = take();
    return {(item ? std::move(item) : make()).release(), [this](T* returned) {
              const std::scoped_lock lock(mutex_);
              idle_.emplace_back(returned);
            }};
  }

 private:
  std::unique_ptr<T> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<T> item = std::move(idle_.back());
    idle_.pop_back();
    return item;
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
};

/// A queue, and what belongs to it alone. NVIDIA advises against running one cuDNN plan on two threads.
struct PooledQueue {
  std::unique_ptr<MergingQueue> queue;
  PlanCache plans;
};

/// What all threads share of one GPU. It lives until the process ends.
struct DeviceState {
  DeviceState(Driver& of_driver, Device of_device)
      : driver(of_driver), device(of_device), allocator(of_driver, of_device.index()) {}

  /// Throws if the device cannot be used.
  static DeviceState& of(Device device);

  Driver& driver;
  const Device device;
  Allocator allocator;
  IdlePool<PooledQueue> queues;
  /// None is raised.
  IdlePool<Fault> faults;
  std::atomic<uint64_t> graphs_captured{0};
  std::atomic<uint64_t> graphs_replayed{0};
  std::atomic<uint64_t> host_transfers{0};
  std::atomic<uint64_t> kernels_launched{0};
};

}  // namespace modelrun::gpu
