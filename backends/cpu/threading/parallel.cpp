#include "backends/cpu/threading/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <exception>

#include "core/base/check.h"
#include "core/base/machine.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"

namespace modelrun::cpu {
namespace {

/// A child inherits its parent's belief in OpenMP workers, but not the workers.
constinit std::atomic<bool> in_forked_child{false};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

constinit std::atomic<int> chosen_threads{0};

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
  const int64_t max_ranges = count / grain;
  if (max_ranges < 2) return body(first, first + count);
  parallel_region(static_cast<int>(std::min<int64_t>(max_ranges, INT32_MAX)), [&](int thread, int threads) {
    const auto boundary = [&](int64_t index) {
      return first + count / threads * index + std::min(index, count % threads);
    };
    body(boundary(thread), boundary(thread + 1));
  });
}

}  // namespace

int thread_count() {
  if (in_parallel_region || in_forked_child.load(std::memory_order_relaxed)) return 1;
  const int wanted = current_context().threads;
  return wanted > 0 ? wanted : default_threads();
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

OpenMpScope::OpenMpScope() : previous_(omp_get_max_threads()) { omp_set_num_threads(thread_count()); }

OpenMpScope::~OpenMpScope() { omp_set_num_threads(previous_); }

}  // namespace modelrun::cpu

void modelrun::parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  // Views can describe far more elements than memory holds, so vast jobs go in rounds that a deadline can end.
  constexpr int64_t kGrainsInRound = 8192;
  if (cpu::in_parallel_region || count / grain < 2 * kGrainsInRound) return cpu::share_out(0, count, grain, body);
  const int64_t round = grain * kGrainsInRound;
  for (int64_t first = 0; first < count; first += std::min(round, count - first)) {
    check_interrupt();
    cpu::share_out(first, std::min(round, count - first), grain, body);
  }
}

int modelrun::default_threads() {
  static const auto cores =
      static_cast<int>(std::min<int64_t>(cpu::allowed_cores(), read_quotas().cores.value_or(INT32_MAX)));
  const int chosen = cpu::chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : cores;
}

void modelrun::set_default_threads(int threads) {
  check_thread_count(threads);
  cpu::chosen_threads = threads;
}

void modelrun::check_thread_count(int threads) {
  constexpr int kMaxThreads = 1024;
  MODELRUN_CHECK(threads >= 0 && threads <= kMaxThreads, "the number of threads must be from 1 to {}, not {}",
                 kMaxThreads, threads);
}
