#pragma once

#include <modelrun/tensor.h>

#include <functional>
#include <map>
#include <unordered_set>

#include "backends/gpu/device_state.h"
#include "backends/gpu/kernel_list.h"
#include "backends/streams.h"
#include "core/base/function_ref.h"

namespace modelrun::gpu {

/// A CUDA graph, and all that it refers to.
class GraphRecording final : public Recording {
 public:
  explicit GraphRecording(DeviceState& state) : state_(state) {}
  GraphRecording(const GraphRecording&) = delete;
  GraphRecording& operator=(const GraphRecording&) = delete;
  ~GraphRecording() override { state_.allocator.give_back(std::move(temporaries_)); }

  size_t bytes() const override;
  void replay() const override;

 private:
  friend class Stream;

  DeviceState& state_;
  Allocator::Blocks temporaries_;
  std::unordered_set<std::shared_ptr<const Plan>> plans_;
  std::shared_ptr<Fault> fault_;
  std::unique_ptr<Graph> graph_;
};

/// An attention mask in the form that cuDNN takes, which all the layers of a call can share.
struct ConvertedMask {
  Tensor mask;
  uint64_t mask_version;
  Tensor bias;
  Tensor unusual_rows;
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
  /// These are described in Streams.
  static uint64_t faults_met();
  static Stream* suspend();
  static void resume(Stream* stream) noexcept;

  DeviceState& state() const { return state_; }
  Device device() const { return state_.device; }
  /// For work of the caller's own, which the stream then waits for.
  Queue& queue() {
    is_idle_ = false;
    return *queue_;
  }
  Allocator::Lease& lease() { return lease_; }
  std::optional<ConvertedMask>& converted_mask() { return converted_mask_; }

  /// Throws if the tensor is on another device. An undefined one gives an absent Array.
  Array array(const Tensor& tensor) const;
  /// For a kernel that only has to stop after a fault, or for one that may raise one.
  Fault fault() const { return may_fault_ ? *fault_ : Fault(); }
  Fault fault_to_raise();

  template <class Kernel>
  void launch(const Kernel& kernel) {
    launch(kernel, {divide_up(kernel.count, kBlockThreads), kBlockThreads});
  }
  template <class Kernel>
  void launch(const Kernel& kernel, Grid grid) {
    launch_at(AllKernels::place_of<Kernel>(), grid, &kernel);
  }

  /// The cached plan, or a new one if `accepts` it. Null if there is none.
  std::shared_ptr<const Plan> plan(const Problem& problem,
                                   FunctionRef<bool(const std::shared_ptr<const Plan>&)> accepts);
  /// Does slow `work` for a problem once, when it comes again in a later call. During a capture the work waits until
  /// that has ended, and the call is then captured again.
  void when_repeated(const Problem& problem, const std::function<void()>& work);
  bool has_repeated(const Problem& problem) { return entry_for(problem).has_repeated; }
  /// Times the library's other plans for a problem on `buffers`, and keeps the fastest that `accepts`.
  void tune(const Problem& problem, Buffers buffers, FunctionRef<bool(const std::shared_ptr<const Plan>&)> accepts);
  /// For a plan that is slow to make: null also until the problem comes again in a later call.
  std::shared_ptr<const Plan> plan_if_repeated(const Problem& problem);
  /// Supplies the workspace. False if the library fails, and the problem then has no plan any more.
  bool run(const Problem& problem, const std::shared_ptr<const Plan>& plan, Buffers buffers);

  /// Either side may be the host's, or another device's. It has finished on return.
  void transfer(void* destination, const void* source, size_t bytes);

  /// Waits for the work, and throws if a kernel has failed.
  void finish();
  /// Comes before what cannot be recorded. During capture(), it ends that with an Error.
  void require_host();

  std::unique_ptr<Recording> capture(FunctionRef<void()> work);
  void replay(const GraphRecording& recording);

 private:
  void launch_at(size_t kernel, Grid grid, const void* parameters);
  void count_launch();
  /// Infinite if it fails.
  double time_plan(const Plan& plan, Buffers buffers);
  std::unique_ptr<GraphRecording> record(FunctionRef<void()> work);
  PlanCache::Entry& entry_for(const Problem& problem) { return pooled_->plans.entry_for(problem, lease_.ticket); }
  std::shared_ptr<Fault> borrow_fault();

  DeviceState& state_;
  Stream* const outer_;
  const std::shared_ptr<PooledQueue> pooled_;
  MergingQueue* const queue_;
  Allocator::Lease lease_;
  /// A plan must outlive its work, whatever the cache does meanwhile.
  std::unordered_set<std::shared_ptr<const Plan>> plans_;
  /// What when_repeated() would have done, but for a capture.
  std::map<Problem, std::function<void()>> postponed_;
  std::optional<ConvertedMask> converted_mask_;
  std::shared_ptr<Fault> fault_;
  bool may_fault_ = false;
  bool is_idle_ = true;
  bool needs_host_ = false;
  int64_t captured_launches_ = 0;
};

/// Runs `work` with the thread's stream for `device`. If there is none, it leases one, and finishes it before it
/// returns.
void with_stream(Device device, FunctionRef<void(Stream&)> work);

}  // namespace modelrun::gpu
