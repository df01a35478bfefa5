#include "backends/cpu/threading/contention.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <utility>

#include "core/base/rounding.h"

namespace modelrun::cpu {
namespace {

using namespace std::chrono_literals;

/// A few of the scheduler's time slices.
constexpr auto kReportInterval = 12ms;
/// A shorter wait is the cost of waking up, or another thread's brief turn.
constexpr auto kMinStarvedWait = 2ms;
/// The first pause is short, as the other work may be. The longest makes a trial that fails cost 2% of the time.
constexpr auto kMinPause = 10ms;
constexpr auto kMaxPause = 640ms;
constexpr int kPauseGrowth = 4;

/// It allocates nothing, since steady calls come here.
std::optional<SchedulerTimes> read_scheduler_times() {
  const int file = ::open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  char text[64];
  const char* const end = text + std::max<ssize_t>(::read(file, text, sizeof(text)), 0);
  ::close(file);
  // The wait is the second number. The first lags behind for a thread that is running, unlike its clock.
  const char* const space = std::find<const char*>(text, end, ' ');
  int64_t waiting = 0;
  timespec running{};
  if (space == end || std::from_chars(space + 1, end, waiting).ec != std::errc() ||
      ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &running) != 0) {
    return std::nullopt;
  }
  return SchedulerTimes{std::chrono::seconds(running.tv_sec) + std::chrono::nanoseconds(running.tv_nsec),
                        std::chrono::nanoseconds(waiting)};
}

}  // namespace

bool is_starved(SchedulerTimes spent) { return spent.waiting >= kMinStarvedWait && 2 * spent.waiting >= spent.running; }

bool was_starved() {
  constinit thread_local std::optional<SchedulerTimes> last;
  const std::optional<SchedulerTimes> before = std::exchange(last, read_scheduler_times());
  return before && last && is_starved({last->running - before->running, last->waiting - before->waiting});
}

void leave_core(int core, int threads) {
  cpu_set_t allowed;
  if (core < 0 || ::sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || CPU_COUNT(&allowed) < threads) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (::sched_setaffinity(0, sizeof(others), &others) == 0) ::sched_setaffinity(0, sizeof(allowed), &allowed);
}

int TeamGovernor::team_size(int wanted, Clock::time_point now) {
  if (withheld_ > 0 && now >= next_trial_) {
    withheld_ = 0;
    next_report_ = now + kReportInterval;
  }
  return std::max(wanted - withheld_, 1);
}

void TeamGovernor::report(int starved_threads, Clock::time_point now) {
  next_report_ = now + kReportInterval;
  if (starved_threads == 0) {
    if (withheld_ == 0) pause_ = {};
    return;
  }
  if (withheld_ == 0) pause_ = std::clamp<Clock::duration>(pause_ * kPauseGrowth, kMinPause, kMaxPause);
  // Two of the team that share a core both wait, and only one need go.
  withheld_ += static_cast<int>(divide_up(starved_threads, 2));
  next_trial_ = now + pause_;
}

}  // namespace modelrun::cpu
