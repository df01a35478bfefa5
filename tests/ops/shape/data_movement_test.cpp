#include <gtest/gtest.h>
#include <modelrun/modelrun.h>
#include <modelrun/random.h>

namespace modelrun {
namespace {

std::vector<int64_t> shuffled(const Value& generator) {
  return call_op("aten::randperm.generator", {Value(20), generator}).to_tensor().to_vector<int64_t>();
}

TEST(Generator, HasAStreamOfItsOwn) {
  const Value generator = make_generator(5);
  const std::vector<int64_t> first = shuffled(generator);
  manual_seed(5);
  EXPECT_NE(shuffled(generator), first);
  EXPECT_EQ(shuffled(Value()), first);
}

TEST(Generator, StartsAgainWhenSeeded) {
  const Value generator = call_op("aten::Generator", {Value(), Value(5)});
  const std::vector<int64_t> first = shuffled(generator);
  call_op("aten::manual_seed.generator", {generator, Value(5)});
  EXPECT_EQ(shuffled(generator), first);
  EXPECT_EQ(call_op("aten::initial_seed", {generator}).to_int(), 5);
}

TEST(View, RefusesAWriteThatCouldNotReachItsTensor) {
  const Tensor transposed = tensor({1.F, 2.F, 3.F, 4.F}).reshape({2, 2}).transpose(0, 1);
  const Value flat = call_op("aten::view", {transposed, Shape{4}});
  EXPECT_EQ(flat.to_tensor().to_vector<float>(), (std::vector<float>{1, 3, 2, 4}));
  EXPECT_THROW(call_op("aten::zero_", {flat}), Error);
}

}  // namespace
}  // namespace modelrun
