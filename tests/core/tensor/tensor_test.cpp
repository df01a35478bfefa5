#include <rapidcheck.h>

#include "tests/runtime/packages.h"

namespace modelrun::testing {
namespace {

using ::testing::ElementsAre;

TEST(Tensor, FromBlobTakesItsDtypeFromThePointer) {
  double reals[] = {1.5, 2.5, 3.5};
  int64_t integers[] = {4, 5};
  EXPECT_EQ(from_blob(reals, {3}).dtype(), DType::Float64);
  EXPECT_EQ(from_blob(reals, {3}).sum().item<double>(), 7.5);
  EXPECT_EQ(from_blob(integers, {2}).sum().item<int64_t>(), 9);
  EXPECT_EQ(from_blob(reals, {24}, DType::UInt8).dtype(), DType::UInt8);
}

TEST(Tensor, WrapsMemoryWithoutACopy) {
  float values[] = {1, 2, 3, 4};
  const Tensor wrapped = from_blob(values, {2, 2});
  wrapped.select(1, 1).fill_(9);
  EXPECT_THAT(values, ElementsAre(1, 9, 3, 9));
  EXPECT_EQ(sum(wrapped).item<float>(), 22);
  EXPECT_ERROR(wrapped.data<double>(), "float32");
  EXPECT_THROW(wrapped.as_strided({3, 2}, {2, 1}), Error);
}

TEST(Tensor, ArithmeticBroadcastsAndPromotes) {
  const Tensor result = (arange(2).unsqueeze(1) + arange(3)) / 2;
  EXPECT_EQ(result.dtype(), DType::Float32);
  EXPECT_TRUE(allclose(result, tensor<float>({0, 0.5, 1, 0.5, 1, 1.5}).reshape({2, 3})));
  EXPECT_FALSE(allclose(result, -result));
  EXPECT_EQ((ones({1}, DType::Int32) * 2).dtype(), DType::Int32);
}

TEST(Tensor, AnyViewReshapesToItsElementsInOrder) {
  EXPECT_TRUE(rc::check([] {
    const auto pick = [](int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); };
    Tensor view = arange(120).reshape({2, 3, 4, 5});
    for (int64_t steps = pick(0, 4); steps > 0; --steps) {
      const int64_t dim = pick(0, 3);
      const int64_t start = pick(0, view.size(dim) - 1);
      view = view.narrow(dim, start, pick(1, view.size(dim) - start)).transpose(dim, pick(0, 3));
    }
    // Each element's value is its place in the storage.
    std::vector<int64_t> expected(view.numel(), view.storage_offset());
    for (int64_t index = 0; index < view.numel(); ++index) {
      for (int64_t dim = 3, rest = index; dim >= 0; rest /= view.size(dim--)) {
        expected[index] += rest % view.size(dim) * view.stride(dim);
      }
    }
    RC_ASSERT(view.reshape({view.size(0) * view.size(1), -1}).to_vector<int64_t>() == expected);
  }));
}

}  // namespace
}  // namespace modelrun::testing
