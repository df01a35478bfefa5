#pragma once

#include <chrono>
#include <optional>

namespace modelrun::cpu {

/// How long a thread has run, and how long it has waited for a core while it was ready to.
struct SchedulerTimes {
  std::chrono::nanoseconds running{0};
  std::chrono::nanoseconds waiting{0};
};

/// Whether the calling thread has lacked a core for much of the time since it last asked. False the first time, and
/// on a kernel that keeps no such account.
bool was_starved();
bool is_starved(SchedulerTimes spent);

/// Moves the calling thread to another of its cores, if it has one for each of a team of `threads`. It stays unbound.
///
/// In a virtual machine, Linux often wakes a worker on its caller's core while another is idle, and leaves it there for
/// longer than a report's interval. The two would then take each other for other work.
void leave_core(int core, int threads);

/// Shrinks one caller's team while other work holds some of the cores.
///
/// A parallel region ends when its last thread does, so one that must wait for a core holds up the rest for a whole
/// time slice, which is many times the length of most regions. Fewer threads are then faster. Whether the cores are
/// free again can only be tried, which is done at growing intervals.
class TeamGovernor {
 public:
  using Clock = std::chrono::steady_clock;

  /// How many of `wanted` threads to use now.
  int team_size(int wanted, Clock::time_point now);
  /// Whether the threads of the next region should each call was_starved(), for report().
  bool wants_report(Clock::time_point now) const { return now >= next_report_; }
  void report(int starved_threads, Clock::time_point now);

 private:
  int withheld_ = 0;
  Clock::duration pause_{0};
  Clock::time_point next_trial_;
  Clock::time_point next_report_;
};

}  // namespace modelrun::cpu
