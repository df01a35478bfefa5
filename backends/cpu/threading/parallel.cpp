#include "backends/cpu/threading/parallel.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <exception>

#include "backends/cpu/threading/contention.h"
#include "core/base/check.h"
#include "core/base/fork.h"
#include "core/base/machine.h"
#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"

namespace modelrun::cpu {
namespace {

/// A child inherits its parent's belief in OpenMP workers, but not the workers.
constinit std::atomic<bool> in_forked_child{false};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

constinit std::atomic<int> chosen_threads{0};

constinit thread_local TeamGovernor governor;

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

/// LLVM's OpenMP runtime lets idle workers spin for 200 ms, so a few calls a second would keep every core busy. The
/// setting belongs to the thread that starts a region. GNU's runtime has none, and spins only briefly.
struct SpinSetting {
  /// Enough to span the gaps within a call, and between calls that follow one another at once.
  static constexpr int kMaxMilliseconds = 1;

  int (*const get)() = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "kmp_get_blocktime"));
  void (*const set)(int) = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "kmp_set_blocktime"));
};

const SpinSetting& spin_setting() {
  static const SpinSetting setting;
  return setting;
}

/// The first entry of OMP_NUM_THREADS. OpenMP's own count will not do, since any library in the process may change it.
std::optional<int> threads_in_environment() {
  const char* const variable = secure_getenv("OMP_NUM_THREADS");
  std::string_view text = variable != nullptr ? variable : "";
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  int threads = 0;
  std::from_chars(text.data(), text.data() + text.size(), threads);
  return threads > 0 ? std::optional(threads) : std::nullopt;
}

int allowed_cores() {
  // Asked to bind threads, OpenMP narrows the affinity of the thread that starts it, but remembers what it found.
  cpu_set_t allowed;
  const bool is_intact =
      omp_get_proc_bind() == omp_proc_bind_false && sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0;
  return is_intact ? CPU_COUNT(&allowed) : omp_get_num_procs();
}

int initial_threads() {
  const int cores = static_cast<int>(std::min<int64_t>(allowed_cores(), read_quotas().cores.value_or(INT32_MAX)));
  return std::min(cores, threads_in_environment().value_or(cores));
}

void run_on_team(int threads, TeamGovernor::Clock::time_point now, FunctionRef<void(int, int)> body) {
  std::exception_ptr failure;
  std::atomic_flag failed;
  const size_t allowance = memory_allowance();
  const bool reports = governor.wants_report(now);
  std::atomic<int> starved_threads = 0;
  const BriefSpinScope brief_spin;
  const int callers_core = sched_getcpu();
#pragma omp parallel num_threads(threads)
  {
    if (omp_get_thread_num() > 0 && sched_getcpu() == callers_core) leave_core(callers_core, threads);
    const FlagScope inside(in_parallel_region, true);
    const FlagScope together(has_team, true);
    const MemoryLimitScope limit(allowance);
    try {
      body(omp_get_thread_num(), omp_get_num_threads());
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
    if (reports && was_starved()) ++starved_threads;
  }
  if (reports) governor.report(starved_threads, TeamGovernor::Clock::now());
  if (failure) std::rethrow_exception(failure);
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
  // OpenMP takes its own locks for a fork, perhaps before that waits for this thread.
  if (in_parallel_region || in_forked_child.load(std::memory_order_relaxed) || ForkGuard::is_held()) return 1;
  const int wanted = current_context().threads;
  return wanted > 0 ? wanted : default_threads();
}

void parallel_region(int threads, FunctionRef<void(int, int)> body) {
  const int allowed = threads > 1 ? thread_count() : 1;
  const FlagScope alone(has_team, false);
  if (allowed == 1) return body(0, 1);
  const auto now = TeamGovernor::Clock::now();
  threads = std::min(threads, governor.team_size(allowed, now));
  if (threads > 1) return run_on_team(threads, now, body);
  const FlagScope inside(in_parallel_region, true);
  body(0, 1);
}

int free_thread_count() {
  const int allowed = thread_count();
  if (allowed == 1) return 1;
  // Only a region asks its threads whether they have lacked a core.
  if (governor.wants_report(TeamGovernor::Clock::now()))
    parallel_region(allowed, [](int /*thread*/, int /*threads*/) {});
  return governor.team_size(allowed, TeamGovernor::Clock::now());
}

void barrier() {
  if (!has_team) return;
#pragma omp barrier
}

BriefSpinScope::BriefSpinScope() : previous_(spin_setting().get != nullptr ? spin_setting().get() : 0) {
  if (previous_ > SpinSetting::kMaxMilliseconds) spin_setting().set(SpinSetting::kMaxMilliseconds);
}

BriefSpinScope::~BriefSpinScope() {
  if (previous_ > SpinSetting::kMaxMilliseconds) spin_setting().set(previous_);
}

OpenMpScope::OpenMpScope(int threads) : previous_(omp_get_max_threads()) { omp_set_num_threads(threads); }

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
  static const int initial = cpu::initial_threads();
  const int chosen = cpu::chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : initial;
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
