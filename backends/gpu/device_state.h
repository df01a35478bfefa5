#pragma once

#include <modelrun/device.h>

#include <atomic>
#include <optional>
#include <vector>

#include "backends/gpu/allocator.h"
#include "backends/gpu/kernels/fault.h"

namespace modelrun::gpu {

/// Things that are slow to make and are never destroyed, between their uses. Thread-safe.
template <class T>
class Shelf {
 public:
  /// The result comes back to the shelf when its last owner lets go.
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

/// The libraries' plans for the problems met most recently, and their refusals. Thread-safe.
class PlanCache {
 public:
  std::optional<std::shared_ptr<const Plan>> find(const Problem& problem);
  void insert(const Problem& problem, std::shared_ptr<const Plan> plan);

 private:
  struct Entry {
    std::shared_ptr<const Plan> plan;
    uint64_t last_use;
  };

  std::mutex mutex_;
  std::map<Problem, Entry> entries_;
  uint64_t clock_ = 0;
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
  PlanCache plans;
  Shelf<Queue> queues;
  /// None is raised.
  Shelf<Fault> faults;
  std::atomic<uint64_t> graphs_captured{0};
  std::atomic<uint64_t> graphs_replayed{0};
  std::atomic<uint64_t> host_transfers{0};
};

}  // namespace modelrun::gpu
