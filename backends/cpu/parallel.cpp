#include "backends/cpu/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <fstream>

#include "core/context.h"

namespace modelrun::cpu {
namespace {

/// A child inherits its parent's belief in OpenMP workers, but not the workers.
constinit std::atomic<bool> in_forked_child{false};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

constinit thread_local bool in_parallel_region = false;
/// False in a region that runs on its caller alone, even inside one that has a team.
constinit thread_local bool has_team = false;

/// Sets a flag while it lives.
class FlagScope {
 public:
  FlagScope(bool& flag, bool value) : flag_(flag), previous_(std::exchange(flag, value)) {}
  FlagScope(const FlagScope&) = delete;
  FlagScope& operator=(const FlagScope&) = delete;
  ~FlagScope() { flag_ = previous_; }

 private:
  bool& flag_;
  bool previous_;
};

/// The cores that the container's CPU quota pays for, rounded up, under cgroup version 2 or 1. 0 if there is none.
int64_t quota_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

}  // namespace

int default_thread_count() {
  static const int count = [] {
    cpu_set_t allowed;
    const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : omp_get_num_procs();
    const int64_t quota = quota_cores();
    return static_cast<int>(quota > 0 ? std::min<int64_t>(cores, quota) : cores);
  }();
  return count;
}

int thread_count() {
  if (in_parallel_region || in_forked_child.load(std::memory_order_relaxed)) return 1;
  const int wanted = current_context().threads;
  return wanted > 0 ? wanted : default_thread_count();
}

void parallel_region(int threads, FunctionRef<void(int, int)> body) {
  threads = std::min(threads, thread_count());
  if (threads <= 1) {
    const FlagScope alone(has_team, false);
    return body(0, 1);
  }
  std::exception_ptr failure;
  std::atomic_flag failed;
#pragma omp parallel num_threads(threads)
  {
    const FlagScope inside(in_parallel_region, true);
    const FlagScope together(has_team, true);
    try {
      body(omp_get_thread_num(), omp_get_num_threads());
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void barrier() {
  if (!has_team) return;
#pragma omp barrier
}

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t most_ranges = count / std::max<int64_t>(grain, 1);
  if (most_ranges < 2) return body(0, count);
  parallel_region(static_cast<int>(std::min<int64_t>(most_ranges, INT32_MAX)), [&](int thread, int threads) {
    const auto boundary = [&](int64_t index) { return count / threads * index + std::min(index, count % threads); };
    body(boundary(thread), boundary(thread + 1));
  });
}

OpenMpScope::OpenMpScope() : previous_(omp_get_max_threads()) { omp_set_num_threads(thread_count()); }

OpenMpScope::~OpenMpScope() { omp_set_num_threads(previous_); }

}  // namespace modelrun::cpu
