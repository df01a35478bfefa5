#include "backends/cpu/threading/contention.h"

namespace modelrun::cpu {
namespace {

using namespace std::chrono_literals;

/// Runs a region every 100 us on a machine with `free_cores`, and gives the share that had more threads than that.
double crowded_share(TeamGovernor& governor, TeamGovernor::Clock::time_point& now, int wanted, int free_cores) {
  constexpr int kRegions = 50'000;
  int crowded = 0;
  for (int region = 0; region < kRegions; ++region, now += 100us) {
    const int team = governor.team_size(wanted, now);
    crowded += team > free_cores ? 1 : 0;
    if (team > 1 && governor.wants_report(now)) governor.report(std::max(team - free_cores, 0), now);
  }
  return static_cast<double>(crowded) / kRegions;
}

TEST(TeamGovernor, GivesWayToOtherWorkAndComesBack) {
  for (const auto& [wanted, free_cores] : {std::pair{2, 1}, {8, 7}, {64, 60}}) {
    TeamGovernor governor;
    TeamGovernor::Clock::time_point now;
    EXPECT_LT(crowded_share(governor, now, wanted, free_cores), 0.1);
    EXPECT_GE(governor.team_size(wanted, now), free_cores);
    crowded_share(governor, now, wanted, wanted);
    EXPECT_EQ(governor.team_size(wanted, now), wanted);
  }
}

TEST(TeamGovernor, SoonForgetsABriefInterruption) {
  TeamGovernor governor;
  const TeamGovernor::Clock::time_point start;
  governor.report(1, start);
  EXPECT_EQ(governor.team_size(2, start + 1ms), 1);
  EXPECT_EQ(governor.team_size(2, start + 10ms), 2);
}

TEST(TeamGovernor, OnlyALongAndLargeShareOfWaitingIsStarvation) {
  EXPECT_TRUE(is_starved({.running = 6ms, .waiting = 6ms}));
  EXPECT_FALSE(is_starved({.running = 100us, .waiting = 200us}));
  EXPECT_FALSE(is_starved({.running = 100ms, .waiting = 4ms}));
}

}  // namespace
}  // namespace modelrun::cpu
