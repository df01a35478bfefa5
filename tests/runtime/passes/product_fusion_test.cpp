#include "runtime/passes/linear_fusion.h"
#include "tests/runtime/passes/filecheck.h"

namespace modelrun::testing {
namespace {

::testing::AssertionResult check_layers(const std::string& text) {
  return check_passes({fuse_linear_layers, group_sibling_layers}, text,
                      {{"w", ones({4, 4})}, {"b", ones({4})}, {"doubles", ones({4, 4}, DType::Float64)}});
}

constexpr char kLayerInputs[] = "graph(%x : Tensor, %r : Tensor, %w : Tensor, %b : Tensor, %doubles : Tensor):";

TEST(LinearFusion, TakesBiasResidualAndActivation) {
  EXPECT_TRUE(check_layers(std::string(kLayerInputs) + R"(
    %product : Tensor = aten::matmul(%x, %w)
    %biased : Tensor = aten::add.Tensor(%product, %b)
    %sum : Tensor = aten::add_.Tensor(%biased, %r)
    %y : Tensor = aten::relu_(%sum)
    # CHECK-NOT: aten::
    # CHECK-COUNT-1: modelrun::packed_linear(%x
    # CHECK-NOT: aten::
    return (%y))"));
}

TEST(LinearFusion, LeavesASharedProductAndOtherWeights) {
  EXPECT_TRUE(check_layers(std::string(kLayerInputs) + R"(
    # CHECK: modelrun::packed_linear(%x
    %product : Tensor = aten::linear(%x, %w, %b)
    # CHECK: aten::relu
    %y : Tensor = aten::relu(%product)
    # CHECK-COUNT-2: aten::linear
    %by_argument : Tensor = aten::linear(%y, %r)
    %in_float64 : Tensor = aten::linear(%by_argument, %doubles)
    return (%product, %in_float64))"));
}

TEST(LinearFusion, GroupsSiblingsUpToAWrite) {
  EXPECT_TRUE(check_layers(std::string(kLayerInputs) + R"(
    # CHECK: modelrun::packed_linear.three(%x
    %q : Tensor = aten::linear(%x, %w)
    %k : Tensor = aten::linear(%x, %w, %b)
    %v : Tensor = aten::mm(%x, %w)
    # CHECK: modelrun::packed_linear(%x
    %before : Tensor = aten::matmul(%x, %w)
    # CHECK: aten::neg_
    %written : Tensor = aten::neg_(%x)
    # CHECK: modelrun::packed_linear(%x
    %after : Tensor = aten::matmul(%x, %w)
    return (%q, %k, %v, %before, %after))"));
}

std::string spelled_out_attention(const std::string& ending) {
  return R"(graph(%q : Tensor, %k : Tensor, %v : Tensor, %mask : Tensor, %root : float):
    %last : int = prim::Constant[value=-1]()
    %product : Tensor = aten::matmul(%q, %k)
    %scaled : Tensor = aten::div.Scalar(%product, %root)
    %masked : Tensor = aten::add.Tensor(%scaled, %mask)
    %weights : Tensor = aten::softmax.int(%masked, %last)
    %y : Tensor = aten::matmul(%weights, %v))" +
         ending;
}

TEST(AttentionFusion, RecognisesTheParts) {
  EXPECT_TRUE(check_passes({fuse_attention}, spelled_out_attention(R"(
    # CHECK-NOT: aten::
    # CHECK: modelrun::spelled_out_attention(%q, %k, %v, %root
    return (%y))")));
}

TEST(AttentionFusion, LeavesWeightsThatAreWanted) {
  EXPECT_TRUE(check_passes({fuse_attention}, spelled_out_attention(R"(
    # CHECK-NOT: modelrun::
    return (%y, %weights))")));
}

TEST(AttentionFusion, ReadsRepeatedHeadsInPlaceUnlessTheyChange) {
  EXPECT_TRUE(check_passes({fuse_attention}, R"(graph(%q : Tensor, %k : Tensor, %spread : int[], %merged : int[]):
    %cache : Tensor = aten::clone(%k)
    %expanded_k : Tensor = aten::expand(%k, %spread)
    %expanded_v : Tensor = aten::expand(%cache, %spread)
    # CHECK-NOT: aten::reshape(%expanded_k
    %keys : Tensor = aten::reshape(%expanded_k, %merged)
    # CHECK: aten::reshape(%expanded_v
    %values : Tensor = aten::reshape(%expanded_v, %merged)
    %written : Tensor = aten::neg_(%cache)
    # CHECK-COUNT-1: modelrun::shared_heads(%expanded_k
    # CHECK: modelrun::attention
    %y : Tensor = aten::scaled_dot_product_attention(%q, %keys, %values)
    return (%y))"));
}

}  // namespace
}  // namespace modelrun::testing
