// That the simulated GPU's fibers catch the faults which they are there for.

#include "backends/gpu/kernels/team.h"
#include "tests/gpu/simulated/fibers.h"
#include "tests/runtime/packages.h"

namespace modelrun::simulated {
namespace {

constexpr int kLanes = 128;

/// Leaves out one of the barriers, counted from 0.
struct CarelessThread : FiberThread {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): kernels take the thread's type as a parameter.
  void barrier() const {
    if ((*countdown)-- != 0) FiberThread::barrier();
  }

  int* countdown;
};

struct Reverse {
  static constexpr int kMaxLanes = kLanes;
  struct Shared {
    float values[kLanes];
  };
};

/// Whether a kernel, which needs all but the last of its five barriers, gives the right answer in each of a few blocks.
bool is_right_without(int barrier) {
  bool is_right = true;
  for (int block = 0; block < 8; ++block) {
    gpu::TeamMemory<Reverse> memory{};
    run_block(block, kLanes, [&](FiberThread thread) {
      int countdown = barrier;
      const gpu::BlockTeam<Reverse, CarelessThread> team({thread, &countdown}, memory);
      float* values = team.shared().values;
      team.each([&](int lane) { values[lane] = static_cast<float>(lane); });
      const float sum = team.reduce([&](int lane) { return values[kLanes - 1 - lane]; }, gpu::Plus());
      const float peak = team.reduce([&](int lane) { return values[lane]; }, gpu::Larger());
      is_right = is_right && sum == kLanes * (kLanes - 1) / 2.0F && peak == kLanes - 1;
    });
  }
  return is_right;
}

TEST(Fibers, AMissingBarrierGivesAWrongAnswer) {
  EXPECT_TRUE(is_right_without(-1));
  for (int barrier = 0; barrier < 4; ++barrier) EXPECT_FALSE(is_right_without(barrier)) << barrier;
}

TEST(Fibers, ABarrierOrAShuffleThatSomeThreadsMissIsAnError) {
  const auto below = [](int lanes) {
    return [lanes](FiberThread thread) {
      if (thread.lane() < lanes) thread.barrier();
    };
  };
  EXPECT_ERROR(run_block(0, kLanes, below(64)), "every warp at each barrier");
  EXPECT_ERROR(run_block(0, 32, below(5)), "a whole warp");
  const auto shuffle_in_a_branch = [](FiberThread thread) {
    if (thread.lane() % 2 == 0) thread.exchange(1.0F, 2);
  };
  EXPECT_ERROR(run_block(0, 32, shuffle_in_a_branch), "a whole warp");
  EXPECT_TRUE(is_right_without(-1));
}

}  // namespace
}  // namespace modelrun::simulated
