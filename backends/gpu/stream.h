#pragma once

#include <modelrun/tensor.h>

#include <unordered_set>

#include "backends/gpu/device_state.h"
#include "backends/gpu/kernel_list.h"
#include "core/base/function_ref.h"

namespace modelrun::gpu {

/// The device's work for one call, which can be done again with nothing asked of the host. It owns the memory that the
/// call used in passing. Whatever else the call read or wrote must still be at its address.
class Recording {
 public:
  explicit Recording(Allocator& allocator) : allocator_(allocator) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { allocator_.give_back(std::move(temporaries_)); }

  size_t bytes() const;

 private:
  friend class Stream;

  Allocator& allocator_;
  Allocator::Blocks temporaries_;
  std::unordered_set<std::shared_ptr<const Plan>> plans_;
  std::shared_ptr<Fault> fault_;
  std::unique_ptr<Graph> graph_;
};

/// A queue, leased to one thread for one call, or outside a call for one kernel. See with_stream().
class Stream {
 public:
  explicit Stream(DeviceState& state);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Waits for the work.
  ~Stream();

  /// The calling thread's, or null.
  static Stream* current();
  /// How many of the calling thread's streams have ended in a Fault.
  static uint64_t faults_met();

  DeviceState& state() const { return state_; }
  Device device() const { return state_.device; }
  /// For work of the caller's own, which the stream then waits for.
  Queue& queue() {
    is_idle_ = false;
    return *queue_;
  }
  Allocator::Lease& lease() { return lease_; }

  /// Throws if the tensor is on another device. An undefined one gives an absent Array.
  Array array(const Tensor& tensor) const;
  /// For a kernel that only has to stop after a fault, or for one that may raise one.
  Fault fault() const { return may_fault_ ? *fault_ : Fault(); }
  Fault fault_to_raise();

  template <class Kernel>
  void launch(const Kernel& kernel) {
    launch(kernel, {ceil_divide(kernel.count, kBlockThreads), kBlockThreads});
  }
  template <class Kernel>
  void launch(const Kernel& kernel, Grid grid) {
    launch_at(AllKernels::place_of<Kernel>(), grid, &kernel);
  }
  /// Supplies the workspace.
  void run(const std::shared_ptr<const Plan>& plan, Buffers buffers);
  /// Either side may be the host's, or another device's. It has finished on return.
  void transfer(void* destination, const void* source, size_t bytes);

  /// Waits for the work, and throws if a kernel has failed.
  void finish();
  /// Comes before what cannot be recorded. During capture(), it ends that with an Error.
  void require_host();

  /// Records what `work` launches, without doing it. Null if `work` needs the host, in which case it was cut short.
  std::unique_ptr<Recording> capture(FunctionRef<void()> work);
  void replay(const Recording& recording);

 private:
  void launch_at(size_t kernel, Grid grid, const void* parameters);
  void count_launch();
  std::shared_ptr<Fault> borrow_fault();

  DeviceState& state_;
  Stream* const outer_;
  const std::shared_ptr<Queue> queue_;
  Allocator::Lease lease_;
  /// A plan must outlive its work, whatever the cache does meanwhile.
  std::unordered_set<std::shared_ptr<const Plan>> plans_;
  std::shared_ptr<Fault> fault_;
  bool may_fault_ = false;
  bool is_idle_ = true;
  bool needs_host_ = false;
  int64_t captured_launches_ = 0;
};

/// Runs `work` with the thread's stream for `device`. If there is none, it leases one, and finishes it before it
/// returns.
void with_stream(Device device, FunctionRef<void(Stream&)> work);

/// Finishes the thread's stream, if it has one, and hides it while the scope lives.
class NoStreamScope {
 public:
  NoStreamScope();
  NoStreamScope(const NoStreamScope&) = delete;
  NoStreamScope& operator=(const NoStreamScope&) = delete;
  ~NoStreamScope();

 private:
  Stream* hidden_;
};

}  // namespace modelrun::gpu
