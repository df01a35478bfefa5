#include "tests/gpu/simulated/fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <random>

#include "backends/gpu/kernels/team.h"
#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

using gpu::kWarpLanes;

constexpr int kMaxLanes = 1024;
/// Not a power of two, or the tops of all the stacks would share a few lines of the cache.
constexpr size_t kStackBytes = (size_t{32} << 10U) + 576;

/// Where a fiber goes on from. swapcontext() makes a system call, so it only starts them.
using Continuation = std::array<void*, 5>;

[[gnu::noinline]] void jump_to(Continuation& to) { __builtin_longjmp(to.data(), 1); }

void save_and_jump(Continuation& from, Continuation& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

/// A caller that saw the body would believe that most registers and all memory survive the call.
void (*const volatile switch_fiber)(Continuation& from, Continuation& to) = &save_and_jump;

enum class Stop : uint8_t { Barrier, Shuffle, End };

/// The fibers of one host thread, which serve one block after another.
class Scheduler {
 public:
  static Scheduler& of_thread() {
    thread_local const auto scheduler = std::make_unique<Scheduler>();
    return *scheduler;
  }

  void run(int64_t block, int lanes, FunctionRef<void(FiberThread)> body) {
    block_ = block;
    lanes_ = lanes;
    body_ = &body;
    while (started_ < lanes) start_fiber(started_++);
    std::ranges::shuffle(lane_order_, random_);
    std::vector<int> warps(lanes / kWarpLanes);
    std::iota(warps.begin(), warps.end(), 0);
    for (Stop stop = Stop::Barrier; stop != Stop::End;) {
      std::ranges::shuffle(warps, random_);
      stop = run_warp(warps[0]);
      for (const int warp : std::span(warps).subspan(1)) expect(run_warp(warp) == stop, "every warp at each barrier");
    }
  }

  void stop(int lane, Stop reason) {
    fibers_[lane].stop = reason;
    switch_fiber(fibers_[lane].continuation, scheduler_);
  }

  double exchange(int lane, double value, int distance) {
    fibers_[lane].offered = value;
    fibers_[lane].partner = lane ^ distance;
    stop(lane, Stop::Shuffle);
    return fibers_[lane].received;
  }

 private:
  struct Fiber {
    Continuation continuation;
    Stop stop;
    int partner;
    double offered;
    double received;
    std::unique_ptr<std::byte[]> stack;
  };

  /// After a failure the fibers are in the middle of their bodies, so they start afresh.
  void expect(bool condition, const char* rule) {
    if (!condition) started_ = 0;
    require(condition, rule);
  }

  /// Until all of its lanes are at a barrier, or have ended.
  Stop run_warp(int warp) {
    const std::span<Fiber> fibers = std::span(fibers_).subspan(size_t{kWarpLanes} * warp, kWarpLanes);
    for (;;) {
      const auto scramble = static_cast<int>(random_() % kWarpLanes);
      for (const int lane : lane_order_) switch_fiber(scheduler_, fibers[lane ^ scramble].continuation);
      const Stop stop = fibers[0].stop;
      expect(std::ranges::count(fibers, stop, &Fiber::stop) == kWarpLanes, "a whole warp at each shuffle and barrier");
      if (stop != Stop::Shuffle) return stop;
      for (Fiber& fiber : fibers) fiber.received = fibers_[fiber.partner].offered;
    }
  }

  static void serve(int lane) {
    Scheduler& self = of_thread();
    for (;;) {
      self.stop(lane, Stop::End);
      (*self.body_)({self.block_, self.lanes_, lane});
    }
  }

  [[gnu::noinline]] void start_fiber(int lane) {
    Fiber& fiber = fibers_[lane];
    fiber.stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
    makecontext(&context, reinterpret_cast<void (*)()>(&serve), 1, lane);
    if (__builtin_setjmp(scheduler_.data()) == 0) setcontext(&context);
  }

  static std::array<int, kWarpLanes> lanes_in_order() {
    std::array<int, kWarpLanes> lanes{};
    std::iota(lanes.begin(), lanes.end(), 0);
    return lanes;
  }

  std::array<Fiber, kMaxLanes> fibers_{};
  int started_ = 0;
  Continuation scheduler_{};
  std::array<int, kWarpLanes> lane_order_ = lanes_in_order();
  // NOLINTNEXTLINE(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp): a failure must be repeatable.
  std::minstd_rand random_{1};
  int64_t block_ = 0;
  int lanes_ = 0;
  const FunctionRef<void(FiberThread)>* body_ = nullptr;
};

}  // namespace

void FiberThread::barrier() const { Scheduler::of_thread().stop(lane_, Stop::Barrier); }

double FiberThread::exchange_double(double value, int distance) const {
  return Scheduler::of_thread().exchange(lane_, value, distance);
}

void run_block(int64_t block, int lanes, FunctionRef<void(FiberThread)> body) {
  require(lanes > 0 && lanes % kWarpLanes == 0 && lanes <= kMaxLanes, "whole warps");
  Scheduler::of_thread().run(block, lanes, body);
}

}  // namespace modelrun::simulated
