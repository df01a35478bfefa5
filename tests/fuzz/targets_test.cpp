#include "tests/fuzz/targets.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "tests/fuzz/harness.h"
#include "tests/fuzz/valid_calls.h"

namespace modelrun::fuzz {
namespace {

// A fuzzer whose seeds are refused at the door finds nothing, and says nothing.
TEST(FuzzTargets, AcceptTheirSeeds) {
  for (const Target& target : targets()) {
    if (target.name == "program") continue;
    const std::vector<std::string> seeds = target.seeds();
    EXPECT_GE(std::ranges::count_if(seeds, target.run), std::ssize(seeds) - 1) << target.name;
  }
}

TEST(EveryOperator, HasAValidCallAndSurvivesHostileOnes) {
  constexpr int kHostileCalls = 24;
  const Target& program = targets().back();
  std::vector<std::string> unreached;
  size_t count = 0;
  size_t run_as_programs = 0;
  for (const Operator* op : all_operators()) {
    if (!op->is_built_in()) continue;
    ++count;
    SCOPED_TRACE(op->schema().str());
    const std::optional<CallRecipe> valid = find_valid_call(*op);
    if (!valid) unreached.push_back(op->schema().full_name());
    const CallRecipe start = valid.value_or(CallRecipe::of(*op));
    run_as_programs += program.run(start.bytes()) ? 1 : 0;
    std::mt19937 random(start.header.operator_hash);
    for (int call = 0; call < kHostileCalls; ++call) refusal_of(mutated(start, random, 256));
  }
  // Some always raise, and some take what only a pass or a class can make.
  EXPECT_LE(unreached.size(), count / 30) << ::testing::PrintToString(fmt::format("{}", fmt::join(unreached, " ")));
  EXPECT_GE(run_as_programs, count * 9 / 10);
}

}  // namespace
}  // namespace modelrun::fuzz
