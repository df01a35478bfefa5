#include <thread>

#include "tests/runtime/packages.h"

namespace modelrun::testing {
namespace {

using ::testing::ElementsAre;

std::vector<Tensor> scaled_copies(const Tensor& x, double scale, int64_t count) {
  return std::vector<Tensor>(count, x * scale);
}

TEST(Registry, IsPublic) {
  register_op("custom::op(Tensor, float, int) -> Tensor[]", scaled_copies);
  const std::vector<const Operator*> overloads = find_overloads("custom::op");
  ASSERT_EQ(overloads.size(), 1U);
  const Schema& schema = overloads[0]->schema();
  EXPECT_EQ(schema.arguments.at(1).type, Type(TypeKind::Float));
  EXPECT_EQ(schema.returns.at(0).type, Type::list(TypeKind::Tensor));

  Stack stack{ones({5}), 2.0, 3};
  overloads[0]->call(stack);
  ASSERT_EQ(stack.size(), 1U);
  ASSERT_EQ(stack[0].items().size(), 3U);
  for (const Value& item : stack[0].items()) {
    EXPECT_TRUE(allclose(item.to_tensor(), full({5}, 2)));
    EXPECT_TRUE(allclose(item.to_tensor(), scaled_copies(ones({5}), 2.0, 3)[0]));
  }
  EXPECT_GT(find_overloads("aten::add").size(), 2U);
  EXPECT_ERROR(register_op("custom::op(Tensor, float, int) -> Tensor[]", scaled_copies), "already registered");
}

TEST(Registry, ChecksTheSignature) {
  EXPECT_ERROR(register_op("custom::bad(Tensor x, float y) -> Tensor[]", scaled_copies), "takes 3 argument(s), not 2");
  EXPECT_ERROR(register_op("custom::bad(Tensor x, str y, int n) -> Tensor[]", scaled_copies), "argument 2 ('y')");
  EXPECT_ERROR(register_op("custom::bad(Tensor x, float y, int n) -> Tensor", scaled_copies), "result 1");
  const auto same = [](const Tensor& x) { return x; };
  EXPECT_ERROR(register_op("custom::bad(Tensor x) -> Tensor", same, {.gradient = Gradient({"y"}, same)}), "'y'");
  EXPECT_ERROR(register_op("custom::bad(Tensor x) -> Tensor", same, {.gradient = Gradient({"x"}, same)}), "not 2");
  EXPECT_TRUE(find_overloads("custom::bad").empty());
}

TEST(Registry, PassesEveryKindOfAttribute) {
  // NOLINTBEGIN(performance-unnecessary-value-param): passing by value is under test.
  register_op(
      "custom::attributes(bool b=True, int i=1, int l=10000000000, float f=0.5, float d=0.25, str s='text', "
      "int[] ints=[2], int[] longs=[10000000001], float[] floats=[1.5], str[] names=['a'], int? maybe=None, "
      "Tensor[] tensors=[]) -> (str, int)",
      [](bool b, int i, const int64_t& l, float f, double d, const std::string& s, std::vector<int> ints,
         const std::vector<int64_t>& longs, const std::vector<float>& floats, std::vector<std::string> names,
         std::optional<int> maybe, const std::vector<Tensor>& tensors) {
        return std::tuple(Value::list({b, i, l, f, d, s, ints, longs, floats, names, maybe}).repr(),
                          std::ssize(tensors));
      });
  // NOLINTEND(performance-unnecessary-value-param)
  const Value results = call_op("custom::attributes", {});
  EXPECT_EQ(results.items()[0].to_string(),
            "[True, 1, 10000000000, 0.5, 0.25, 'text', [2], [10000000001], [1.5], ['a'], None]");
  EXPECT_EQ(results.items()[1].to_int(), 0);
  EXPECT_ERROR(call_op("custom::attributes", {true, int64_t{10000000000}}), "10000000000");
}

const Operator& polynomial() {
  static const Operator& op = register_op(
      "custom::polynomial(Tensor x, int k, Tensor y, Tensor? z=None) -> Tensor",
      [](const Tensor& x, int64_t k, const Tensor& y, const std::optional<Tensor>& z) {
        const Tensor result = x + k * y + x * y;
        return z ? result + *z : result;
      },
      {.gradient = Gradient({"x", "y", "k"}, [](const Tensor& grad, const Tensor& x, const Tensor& y, int64_t k) {
         return std::tuple(grad * (y + 1), grad * (x + k), grad);
       })});
  return op;
}

Tensor leaf() { return randn({2, 3}).set_requires_grad(); }

Tensor polynomial_of(const Tensor& x, const Tensor& y, const Tensor& z = {}) {
  return polynomial()(std::vector<Value>{x, 2, y, z}).to_tensor();
}

TEST(CustomGradient, WithAndWithoutAnOptionalTensor) {
  const Tensor x = leaf();
  const Tensor y = leaf();
  for (const Tensor& z : {Tensor(), leaf()}) {
    polynomial_of(x, y, z).sum().backward();
    EXPECT_TRUE(allclose(x.grad(), y + 1));
    EXPECT_TRUE(allclose(y.grad(), x + 2));
    EXPECT_TRUE(!z.defined() || allclose(z.grad(), ones({2, 3})));
    x.zero_grad();
    y.zero_grad();
  }
}

TEST(CustomGradient, TakesASeedAndAccumulates) {
  const Tensor x = leaf();
  const Tensor y = randn({2, 3});
  const Tensor result = polynomial_of(x, y);
  EXPECT_ERROR(result.backward(), "only for scalar outputs");
  result.backward(full({2, 3}, 2), /*retain_graph=*/true);
  result.backward(ones({2, 3}));
  EXPECT_TRUE(allclose(x.grad(), 3 * (y + 1)));
  EXPECT_ERROR(result.backward(ones({2, 3})), "a second time");
}

TEST(NoGradGuard, StopsRecordingOnItsOwnThread) {
  const Tensor x = leaf();
  const Tensor recorded = polynomial_of(x, x);
  const NoGradGuard guard;
  EXPECT_FALSE(polynomial_of(x, x).requires_grad());
  EXPECT_TRUE(allclose(polynomial_of(x, x), recorded));
  std::thread([&] { EXPECT_TRUE(polynomial_of(x, x).requires_grad()); }).join();
}

TEST(Gradients, AreRefusedRatherThanWrong) {
  register_op("custom::opaque(Tensor x) -> Tensor", [](const Tensor& x) { return x * 2; });
  const Tensor x = leaf();
  EXPECT_ERROR(call_op("custom::opaque", {x}).to_tensor().sum().backward(), "custom::opaque has no gradient");

  const Tensor y = randn({2, 3});
  const Tensor result = polynomial_of(x, y).sum();
  y.fill_(0);
  EXPECT_ERROR(result.backward(), "modified by an inplace operation");

  const Tensor first = grad({sum(x * x)}, {x}, {.create_graph = true})[0];
  EXPECT_TRUE(allclose(first, 2 * x));
  EXPECT_TRUE(allclose(grad({sum(first * x)}, {x})[0], 4 * x));
  EXPECT_ERROR(x.fill_(0), "leaf");
}

TEST(Gradients, ALongChainIsFreedWithoutRecursion) {
  const Tensor x = tensor<float>({1}).set_requires_grad();
  Tensor y = x;
  for (int step = 0; step < 50'000; ++step) y = y + x;
  y.backward();
  EXPECT_THAT(x.grad().to_vector<float>(), ElementsAre(50'001));
}

}  // namespace
}  // namespace modelrun::testing
