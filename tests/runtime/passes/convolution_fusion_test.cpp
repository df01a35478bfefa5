#include <modelrun/tensor.h>

#include "runtime/analysis/stride_observers.h"
#include "runtime/vm/linker.h"
#include "tests/runtime/passes/filecheck.h"

namespace modelrun::testing {
namespace {

/// Checks a graph whose `body` follows the convolution %y of the image %x.
::testing::AssertionResult check_after_convolution(const std::string& body, const Tensor& operand = ones({4})) {
  return check_passes({fold_constants, fuse_convolutions}, R"(
graph(%x : Tensor, %other : Tensor, %weight : Tensor, %operand : Tensor):
  %none : NoneType = prim::Constant()
  %no : bool = prim::Constant[value=0]()
  %yes : bool = prim::Constant[value=1]()
  %two : int = prim::Constant[value=2]()
  %eps : float = prim::Constant[value=0.001]()
  %y : Tensor = aten::conv2d(%x, %weight)
)" + body,
                      {{"weight", full({4, 4, 3, 3}, 0.1)}, {"operand", operand}});
}

TEST(ConvolutionFusion, AbsorbsNormResidualAndActivation) {
  EXPECT_TRUE(check_after_convolution(R"(
  # CHECK-NOT: aten::
  %n : Tensor = aten::batch_norm(%y, %none, %none, %operand, %operand, %no, %eps, %eps, %no)
  %s : Tensor = aten::add_(%n, %other)
  %r : Tensor = aten::relu_(%s)
  # CHECK: modelrun::convolve[steps="conv2d batch_norm add_ relu_"]
  # CHECK-NOT: aten::
  return (%r))"));
}

TEST(ConvolutionFusion, LeavesANormThatUsesTheBatch) {
  EXPECT_TRUE(check_after_convolution(R"(
  # CHECK: steps="conv2d"
  # CHECK: aten::batch_norm
  %n : Tensor = aten::batch_norm(%y, %none, %none, %none, %none, %yes, %eps, %eps, %no)
  return (%n))"));
}

TEST(ConvolutionFusion, FoldsOnlyFiniteFactorsThatFollowTheChannels) {
  const auto multiplying = [](const std::string& steps) {
    return "  # CHECK: steps=\"" + steps + "\"\n  %m : Tensor = aten::mul(%operand, %y)\n  return (%m)";
  };
  EXPECT_TRUE(check_after_convolution(multiplying("conv2d mul"), full({4, 1, 1}, 2)));
  EXPECT_TRUE(check_after_convolution(multiplying("conv2d"), full({4}, 2)));
  EXPECT_TRUE(check_after_convolution(multiplying("conv2d"), full({1, 1, 4, 1, 1}, 2)));
  EXPECT_TRUE(check_after_convolution(multiplying("conv2d"), full({4, 1, 1}, 2, DType::Float64)));
  EXPECT_TRUE(check_after_convolution(multiplying("conv2d"), full({4, 1, 1}, std::numeric_limits<double>::infinity())));
}

TEST(ConvolutionFusion, LeavesAScaledResidual) {
  EXPECT_TRUE(check_after_convolution(R"(
  # CHECK: steps="conv2d"
  # CHECK: aten::add
  %s : Tensor = aten::add(%y, %other, %two)
  return (%s))"));
}

TEST(ConvolutionFusion, GivesASumToOneOfTwoConvolutions) {
  EXPECT_TRUE(check_after_convolution(R"(
  %z : Tensor = aten::conv2d(%other, %weight)
  %s : Tensor = aten::add(%y, %z)
  # CHECK: steps="conv2d"
  # CHECK: steps="conv2d add"
  return (%s))"));
}

TEST(ConvolutionFusion, JoinsADepthwiseConvolutionToItsNeighbour) {
  EXPECT_TRUE(check_after_convolution(R"(
  %one : int[] = prim::Constant[value=[1]]()
  %four : int = prim::Constant[value=4]()
  %r : Tensor = aten::relu6(%y)
  %d : Tensor = aten::conv2d(%r, %operand, %none, %one, %one, %one, %four)
  # CHECK: steps="conv2d relu6 conv2d"
  return (%d))",
                                      ones({4, 1, 3, 3})));
}

TEST(ConvolutionFusion, LeavesAWeightThatIsNotConstant) {
  EXPECT_TRUE(check_after_convolution(R"(
  # CHECK: aten::conv2d
  %z : Tensor = aten::conv2d(%y, %other)
  return (%z))"));
}

/// Whether `body` can tell the strides of %y.
bool observes(const std::string& body) {
  const ir::Graph graph = link_graph(ir::parse(R"(
graph(%y : Tensor, %other : Tensor, %count : int, %flag : bool):
)" + body + "\n  return (%result)"));
  const Aliases aliases(graph);
  return StrideObservers(graph, aliases).is_observed(graph.body().parameters[0]);
}

TEST(StrideObservers, FollowStridesUntilAnOperatorSetsItsOwn) {
  const std::string reading = "\n  %result : int = aten::stride(%z, %count)";
  EXPECT_TRUE(observes("  %z : Tensor = aten::mul(%other, %y)" + reading));
  EXPECT_FALSE(observes("  %z : Tensor = aten::matmul(%other, %y)" + reading));
  EXPECT_FALSE(observes("  %z : Tensor = aten::mul_(%other, %y)" + reading));
}

TEST(StrideObservers, MindAReshapeOnlyIfAWriteFollows) {
  EXPECT_TRUE(observes("  %f : Tensor = aten::flatten(%y)\n  %result : Tensor = aten::relu_(%f)"));
  EXPECT_TRUE(observes("  %result : Tensor = aten::flatten(%y)\n  %r : Tensor = aten::relu_(%y)"));
  EXPECT_FALSE(observes("  %r : Tensor = aten::relu_(%y)\n  %result : Tensor = aten::flatten(%r)"));
}

TEST(StrideObservers, FollowListsAndLoops) {
  EXPECT_TRUE(observes(R"(
  %list : Tensor[] = prim::ListConstruct()
  %longer : Tensor[] = aten::append(%list, %y)
  %item : Tensor = aten::__getitem__(%list, %count)
  %result : bool = aten::is_contiguous(%item))"));
  EXPECT_TRUE(observes(R"(
  %result : Tensor = prim::Loop(%count, %flag, %other)
    block0(%turn : int, %carried : Tensor):
      %dense : bool = aten::is_contiguous(%carried)
      -> (%dense, %y))"));
}

}  // namespace
}  // namespace modelrun::testing
