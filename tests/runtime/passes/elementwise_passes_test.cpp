#include "tests/runtime/passes/filecheck.h"

namespace modelrun::testing {
namespace {

TEST(PointwiseChains, StopAtAValueThatOthersRead) {
  EXPECT_TRUE(check_passes({fuse_pointwise_chains}, R"(
graph(%x : Tensor, %y : Tensor):
  # CHECK: aten::exp
  %e : Tensor = aten::exp(%x)
  # CHECK-NOT: aten::
  %s : Tensor = aten::sigmoid(%e)
  %p : Tensor = aten::mul(%s, %y)
  %q : Tensor = aten::mul(%p, %s)
  # CHECK-COUNT-1: modelrun::pointwise_chain
  return (%q, %e))"));
}

TEST(PointwiseChains, DoNotMoveAReadPastAWrite) {
  EXPECT_TRUE(check_passes({fuse_pointwise_chains}, R"(
graph(%x : Tensor):
  # CHECK: aten::exp
  %e : Tensor = aten::exp(%x)
  # CHECK: aten::relu_
  %r : Tensor = aten::relu_(%x)
  # CHECK: aten::mul
  %p : Tensor = aten::mul(%e, %r)
  return (%p))"));
}

const std::string kResidualStart = R"(
graph(%x : Tensor, %y : Tensor):
  %shape : int[] = prim::Constant[value=[4]]()
  %sum : Tensor = aten::add(%x, %y))";

TEST(ResidualNorms, GiveTheSumToo) {
  EXPECT_TRUE(check_passes({fold_constants, fuse_residual_norms}, kResidualStart + R"(
  # CHECK-NOT: aten::
  # CHECK: modelrun::add_norm
  # CHECK: aten::tanh
  %early : Tensor = aten::tanh(%sum)
  # CHECK-NOT: aten::
  %norm : Tensor = aten::rms_norm(%sum, %shape)
  return (%norm, %early))"));
}

TEST(ResidualNorms, LeaveASumThatChanges) {
  EXPECT_TRUE(check_passes({fold_constants, fuse_residual_norms}, kResidualStart + R"(
  %changed : Tensor = aten::relu_(%sum)
  # CHECK: aten::layer_norm
  %norm : Tensor = aten::layer_norm(%sum, %shape)
  return (%norm))"));
}

std::string erf_gate(const std::string& divisor) {
  return R"(
graph(%input : Tensor, %weight : Tensor):
  %half : float = prim::Constant[value=0.5]()
  %one : int = prim::Constant[value=1]()
  %divisor : float = prim::Constant[value=)" +
         divisor + R"(]()
  %x : Tensor = aten::linear(%input, %weight)
  %scaled : Tensor = aten::div(%x, %divisor)
  %curve : Tensor = aten::erf(%scaled)
  %gate : Tensor = aten::add(%curve, %one)
  %gated : Tensor = aten::mul(%x, %gate)
  %y : Tensor = aten::mul(%gated, %half)
  return (%y)
)";
}

TEST(Composites, GeluNeedsItsConstantsAndAFloatInput) {
  const std::map<std::string, Value> floats{{"weight", ones({2, 2})}};
  const std::map<std::string, Value> integers{{"weight", ones({2, 2}, DType::Int64)}};
  EXPECT_TRUE(check_passes({recognize_composites}, erf_gate("1.4142135623730951") + "# CHECK: aten::gelu", floats));
  EXPECT_TRUE(check_passes({recognize_composites}, erf_gate("1.414") + "# CHECK: aten::erf", floats));
  EXPECT_TRUE(check_passes({recognize_composites}, erf_gate("1.4142135623730951") + "# CHECK: aten::erf", integers));
}

}  // namespace
}  // namespace modelrun::testing
