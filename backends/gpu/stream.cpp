#include "backends/gpu/stream.h"

#include <modelrun/gpu.h>

#include "core/base/check.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace gpu {
namespace {

/// A longer graph would be a loop, unrolled.
constexpr int64_t kMaxCapturedLaunches = 20'000;

constinit thread_local Stream* thread_stream = nullptr;
constinit thread_local uint64_t thread_faults = 0;

void lower(const Fault& fault, Queue& queue) {
  static constexpr unsigned kLowered = 0;
  *fault.report = {};
  queue.copy(fault.is_raised, &kLowered, sizeof(kLowered));
  queue.finish();
}

}  // namespace

size_t GraphRecording::bytes() const {
  size_t total = 0;
  for (const auto& [capacity, block] : temporaries_) total += capacity;
  return total;
}

void GraphRecording::replay() const {
  with_stream(state_.device, [&](Stream& stream) { stream.replay(*this); });
}

Stream::Stream(DeviceState& state)
    : state_(state),
      outer_(thread_stream),
      pooled_(state.queues.borrow([&] {
        return std::make_unique<PooledQueue>(
            PooledQueue{std::make_unique<MergingQueue>(state.driver.make_queue(state.device.index()))});
      })),
      queue_(pooled_->queue.get()),
      lease_{.queue = queue_} {
  // The lease comes first. A block that is freed before it opens may be ours at once, so the mark on the default
  // stream must be behind whatever its last owner queued there.
  state_.allocator.open(lease_);
  try {
    queue_->enter();
  } catch (...) {
    state_.allocator.close(lease_);
    queue_->leave();
    throw;
  }
  thread_stream = this;
}

Stream::~Stream() {
  try {
    if (!is_idle_) queue_->finish();
    if (fault_ && fault_->report->found) {
      ++thread_faults;
      lower(*fault_, *queue_);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Another error is on its way out already, and a device that has failed says so again at its next use.
  }
  converted_mask_.reset();
  thread_stream = outer_;
  state_.allocator.give_back(state_.allocator.close(lease_));
  queue_->leave();
}

Stream* Stream::current() { return thread_stream; }

uint64_t Stream::faults_met() { return thread_faults; }

Array Stream::array(const Tensor& tensor) const {
  if (!tensor.defined()) return {};
  MODELRUN_CHECK(tensor.device() == device(),
                 "Expected all tensors to be on the same device, but found at least two devices, {} and {}", device(),
                 tensor.device());
  return {tensor.raw_data(), tensor.dtype(), static_cast<uint8_t>(tensor.element_size())};
}

std::shared_ptr<Fault> Stream::borrow_fault() {
  return state_.faults.borrow([&] {
    auto fault = std::make_unique<Fault>(
        Fault{static_cast<unsigned*>(state_.allocator.allocate(sizeof(unsigned), nullptr)),
              static_cast<BadIndex*>(state_.driver.allocate_shared(device().index(), sizeof(BadIndex)))});
    lower(*fault, *queue_);
    return fault;
  });
}

Fault Stream::fault_to_raise() {
  if (!fault_) fault_ = borrow_fault();
  may_fault_ = true;
  return *fault_;
}

void Stream::count_launch() {
  ++state_.kernels_launched;
  is_idle_ = false;
  if (lease_.is_capturing && ++captured_launches_ > kMaxCapturedLaunches) require_host();
}

void Stream::launch_at(size_t kernel, Grid grid, const void* parameters) {
  if (grid.blocks == 0) return;
  MODELRUN_CHECK(grid.blocks <= std::numeric_limits<int32_t>::max(), "the operands are too large for one GPU kernel");
  is_idle_ = false;
  queue_->launch(kernel, grid, parameters);
  if (!queue_->has_merged()) count_launch();
}

std::shared_ptr<const Plan> Stream::plan(const Problem& problem,
                                         FunctionRef<bool(const std::shared_ptr<const Plan>&)> accepts) {
  if (const std::optional<std::shared_ptr<const Plan>>& known = entry_for(problem).plan) return *known;
  // The plain call before a capture may have had another queue.
  MODELRUN_CHECK(!lease_.is_capturing, "the call cannot be captured before its plans are made");
  count_event(&Counters::kernels_created);
  const Plans offered = queue().plans(problem, 1);
  std::shared_ptr<const Plan> made = !offered.empty() && accepts(offered[0]) ? offered[0] : nullptr;
  entry_for(problem).plan = made;
  return made;
}

void Stream::when_repeated(const Problem& problem, const std::function<void()>& work) {
  PlanCache::Entry& entry = entry_for(problem);
  if (entry.has_repeated) return;
  if (lease_.is_capturing) {
    postponed_.try_emplace(problem, work);
  } else if (entry.first_ticket != lease_.ticket) {
    entry.has_repeated = true;
    work();
  }
}

std::shared_ptr<const Plan> Stream::plan_if_repeated(const Problem& problem) {
  if (const std::optional<std::shared_ptr<const Plan>>& known = entry_for(problem).plan) return *known;
  when_repeated(problem, [this, problem] { plan(problem, [](const auto& /*made*/) { return true; }); });
  return entry_for(problem).plan.value_or(nullptr);
}

void Stream::tune(const Problem& problem, Buffers buffers,
                  FunctionRef<bool(const std::shared_ptr<const Plan>&)> accepts) {
  constexpr int kCandidates = 5;
  // A plan that is only as fast, within the noise, would change the rounding for nothing.
  constexpr double kWorthAChange = 0.95;
  std::shared_ptr<const Plan> best = entry_for(problem).plan.value_or(nullptr);
  const Plans offered = best ? queue().plans(problem, kCandidates) : Plans();
  if (offered.size() < 2) return;
  double best_seconds = time_plan(*best, buffers);
  for (const std::shared_ptr<const Plan>& candidate : std::span(offered).subspan(1)) {
    const double seconds = time_plan(*candidate, buffers);
    if (seconds >= kWorthAChange * best_seconds || !accepts(candidate)) continue;
    best = candidate;
    best_seconds = seconds;
  }
  entry_for(problem).plan = best;
}

/// As a graph, since the host takes longer to start a small plan than the device takes to run it.
double Stream::time_plan(const Plan& plan, Buffers buffers) {
  constexpr int kRunsInGraph = 4;
  const Tensor workspace = empty({static_cast<int64_t>(plan.workspace_bytes())}, DType::UInt8, device());
  buffers.workspace = workspace.raw_data();
  const auto runs = [&](int count) {
    try {
      for (int turn = 0; turn < count; ++turn) queue().run(plan, buffers);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  // The first run loads the kernel.
  const bool has_run = runs(1);
  queue_->finish();
  if (!has_run) return INFINITY;
  const auto no_release = state_.allocator.forbid_release();
  queue_->begin_capture();
  const bool is_whole = runs(kRunsInGraph);
  const std::unique_ptr<Graph> graph = queue_->end_capture();
  if (!is_whole || !graph) return INFINITY;
  return std::min({queue_->time_replay(*graph), queue_->time_replay(*graph), queue_->time_replay(*graph)});
}

bool Stream::run(const Problem& problem, const std::shared_ptr<const Plan>& plan, Buffers buffers) {
  const Tensor workspace = empty({static_cast<int64_t>(plan->workspace_bytes())}, DType::UInt8, device());
  buffers.workspace = workspace.raw_data();
  plans_.insert(plan);
  count_launch();
  try {
    queue_->run(*plan, buffers);
    return true;
  } catch (const Error&) {
    // It may be the capture that is at fault. A device that has failed says so again when the fallback runs.
    if (lease_.is_capturing) throw;
    entry_for(problem).plan = nullptr;
    return false;
  }
}

void Stream::transfer(void* destination, const void* source, size_t bytes) {
  require_host();
  ++state_.host_transfers;
  is_idle_ = false;
  queue_->copy(destination, source, bytes);
  finish();
}

void Stream::require_host() {
  needs_host_ = lease_.is_capturing;
  MODELRUN_CHECK(!needs_host_, "the call cannot be captured");
}

void Stream::finish() {
  require_host();
  if (!is_idle_) queue_->finish();
  is_idle_ = true;
  plans_.clear();
  // The fault stays raised until the stream ends, so that no handler on the way can carry on with bad values.
  if (fault_ && fault_->report->found) {
    const BadIndex bad = *fault_->report;
    fail("index {} is out of bounds for dimension {} with size {}", bad.position, bad.dim, bad.size);
  }
}

std::unique_ptr<Recording> Stream::capture(FunctionRef<void()> work) {
  std::unique_ptr<GraphRecording> recording = record(work);
  if (recording && !postponed_.empty()) {
    recording.reset();
    for (const auto& [problem, slow_work] : std::exchange(postponed_, {})) {
      entry_for(problem).has_repeated = true;
      slow_work();
    }
    recording = record(work);
  }
  if (recording) ++state_.graphs_captured;
  return recording;
}

std::unique_ptr<GraphRecording> Stream::record(FunctionRef<void()> work) {
  finish();
  postponed_.clear();
  // A graph must hold the work that makes all that it reads.
  converted_mask_.reset();
  auto recording = std::make_unique<GraphRecording>(state_);
  // Making a Fault needs the host, so one must be at hand.
  std::shared_ptr<Fault> outer_fault = std::exchange(fault_, borrow_fault());
  const bool outer_may_fault = std::exchange(may_fault_, false);
  const auto no_release = state_.allocator.forbid_release();
  queue_->begin_capture();

  Allocator::Lease outer_lease = std::exchange(lease_, {.queue = queue_, .is_capturing = true});
  state_.allocator.open(lease_);
  captured_launches_ = 0;
  std::exception_ptr error;
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  converted_mask_.reset();
  recording->graph_ = queue_->end_capture();
  recording->temporaries_ = state_.allocator.close(lease_);
  recording->plans_ = std::exchange(plans_, {});
  recording->fault_ = std::exchange(fault_, std::move(outer_fault));
  may_fault_ = outer_may_fault;
  lease_ = std::move(outer_lease);

  if (std::exchange(needs_host_, false)) return nullptr;
  if (error) std::rethrow_exception(error);
  MODELRUN_CHECK(recording->graph_ != nullptr, "the capture was interrupted");
  return recording;
}

void Stream::replay(const GraphRecording& recording) {
  // A stream watches one Fault at a time.
  if (may_fault_) finish();
  fault_ = recording.fault_;
  may_fault_ = true;
  ++state_.graphs_replayed;
  is_idle_ = false;
  queue_->replay(*recording.graph_);
}

void with_stream(Device device, FunctionRef<void(Stream&)> work) {
  if (thread_stream != nullptr) {
    if (thread_stream->device() == device) return work(*thread_stream);
    thread_stream->finish();
  }
  Stream stream(DeviceState::of(device));
  work(stream);
  stream.finish();
}

Stream* Stream::suspend() {
  if (thread_stream != nullptr) thread_stream->finish();
  return std::exchange(thread_stream, nullptr);
}

void Stream::resume(Stream* stream) noexcept { thread_stream = stream; }

}  // namespace gpu

void* current_stream() {
  gpu::Stream* stream = gpu::Stream::current();
  MODELRUN_CHECK(stream != nullptr, "current_stream() is for the kernel that an operator registers as `cuda`");
  return stream->queue().native_handle();
}

}  // namespace modelrun
