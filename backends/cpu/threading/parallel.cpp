#include "backends/cpu/threading/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <exception>

#include "core/base/machine.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"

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

int allowed_cores() {
  // Asked to bind threads, OpenMP narrows the affinity of the thread that starts it, but remembers what it found.
  cpu_set_t allowed;
  const bool is_intact =
      omp_get_proc_bind() == omp_proc_bind_false && sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0;
  return is_intact ? CPU_COUNT(&allowed) : omp_get_num_procs();
}

void share_out(int64_t first, int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t most_ranges = count / grain;
  if (most_ranges < 2) return body(first, first + count);
  parallel_region(static_cast<int>(std::min<int64_t>(most_ranges, INT32_MAX)), [&](int thread, int threads) {
    const auto boundary = [&](int64_t index) {
      return first + count / threads * index + std::min(index, count % threads);
    };
    body(boundary(thread), boundary(thread + 1));
  });
}

}  // namespace

int default_thread_count() {
  static const auto count =
      static_cast<int>(std::min<int64_t>(allowed_cores(), read_quotas().cores.value_or(INT32_MAX)));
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
  const size_t allowance = memory_allowance();
#pragma omp parallel num_threads(threads)
  {
    const FlagScope inside(in_parallel_region, true);
    const FlagScope together(has_team, true);
    const MemoryLimitScope limit(allowance);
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
  grain = std::max<int64_t>(grain, 1);
  // Views can describe far more elements than memory holds, so vast jobs go in rounds that a deadline can end.
  constexpr int64_t kGrainsInRound = 8192;
  if (in_parallel_region || count / grain < 2 * kGrainsInRound) return share_out(0, count, grain, body);
  const int64_t round = grain * kGrainsInRound;
  for (int64_t first = 0; first < count; first += std::min(round, count - first)) {
    check_interrupt();
    share_out(first, std::min(round, count - first), grain, body);
  }
}

OpenMpScope::OpenMpScope() : previous_(omp_get_max_threads()) { omp_set_num_threads(thread_count()); }

OpenMpScope::~OpenMpScope() { omp_set_num_threads(previous_); }

}  // namespace modelrun::cpu
