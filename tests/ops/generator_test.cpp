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

}  // namespace
}  // namespace modelrun
