#include "tests/runtime/passes/filecheck.h"

namespace modelrun::testing {
namespace {

TEST(FoldConstants, ComputesWeightOnlyWorkAndTakesKnownBranches) {
  EXPECT_TRUE(check_passes({fold_constants}, R"(
    graph(%x : Tensor, %w : Tensor, %training : bool):
      # CHECK-NOT: aten::exp
      # CHECK-NOT: prim::If
      # CHECK-NOT: aten::sub
      # CHECK: aten::add
      %e : Tensor = aten::exp(%w)
      %y : Tensor = prim::If(%training)
        block0():
          %a : Tensor = aten::sub(%x, %e)
          -> (%a)
        block1():
          %b : Tensor = aten::add(%x, %e)
          -> (%b)
      return (%y))",
                           {{"w", ones({2})}, {"training", false}}));
}

TEST(FoldConstants, LeavesWhatIsWrittenReturnedOrRandom) {
  EXPECT_TRUE(check_passes({fold_constants}, R"(
    graph(%x : Tensor, %w : Tensor):
      # CHECK: aten::exp
      %written : Tensor = aten::exp(%w)
      %sum : Tensor = aten::add_(%written, %x)
      # CHECK: aten::rand_like
      %noise : Tensor = aten::rand_like(%w)
      %y : Tensor = aten::mul(%sum, %noise)
      # CHECK: aten::neg
      %returned : Tensor = aten::neg(%w)
      return (%y, %returned))",
                           {{"w", ones({2})}}));
}

TEST(CommonExpressions, AreSharedUnlessAWriteComesBetween) {
  EXPECT_TRUE(check_passes({share_common_expressions}, R"(
    graph(%x : Tensor, %z : Tensor):
      # CHECK-COUNT-1: aten::sin
      %a : Tensor = aten::sin(%z)
      %b : Tensor = aten::sin(%z)
      %y : Tensor = aten::mul(%a, %b)
      return (%y))"));
  EXPECT_TRUE(check_passes({share_common_expressions}, R"(
    graph(%x : Tensor):
      # CHECK-COUNT-2: aten::sin
      %a : Tensor = aten::sin(%x)
      %view : Tensor = aten::t(%x)
      %written : Tensor = aten::neg_(%view)
      %b : Tensor = aten::sin(%x)
      %y : Tensor = aten::mul(%a, %b)
      return (%y))"));
}

TEST(DeadCode, GoesButEffectsStay) {
  EXPECT_TRUE(check_passes({remove_dead_code}, R"(
    graph(%x : Tensor):
      # CHECK-NOT: aten::exp
      %unused : Tensor = aten::exp(%x)
      # CHECK: aten::neg_
      %written : Tensor = aten::neg_(%x)
      # CHECK: prim::Print
      = prim::Print(%x)
      return (%x))"));
}

}  // namespace
}  // namespace modelrun::testing
