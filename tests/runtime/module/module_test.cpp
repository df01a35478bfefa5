#include "tests/runtime/packages.h"

namespace modelrun::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

/// weight[order] * input * scale, with a tie and a counter.
Module make_module(const LoadOptions& options = {}) {
  const Tensor weight = tensor<float>({10, 20, 30});
  return load(package_of({{"forward(test.Net self, Tensor input, float scale=1.) -> Tensor", R"(
    graph(%self : test.Net, %input : Tensor, %scale : float):
      %weight : Tensor = prim::GetAttr[name="weight"](%self)
      %order : Tensor = prim::GetAttr[name="order"](%self)
      %zero : int = prim::Constant[value=0]()
      %picked : Tensor = aten::index_select(%weight, %zero, %order)
      %product : Tensor = aten::mul(%picked, %input), scope: body.head # model.py:12:8
      %result : Tensor = aten::mul(%product, %scale)
      return (%result))"},
                          {"count(test.Net self) -> int", R"(
    graph(%self : test.Net):
      %calls : Tensor = prim::GetAttr[name="calls"](%self)
      %one : int = prim::Constant[value=1]()
      %written : Tensor = aten::add_(%calls, %one)
      %result : int = aten::Int(%calls)
      return (%result))"}},
                         {{"weight", weight},
                          {"tied", weight},
                          {"order", tensor<int64_t>({2, 0}), Class::Role::Buffer},
                          {"calls", tensor<int64_t>({5}), Class::Role::Buffer}}),
              options);
}

std::vector<double> run(const Module& module, const Kwargs& kwargs = {}) {
  return module.forward({ones({2}, module.dtype().value_or(DType::Float32))}, kwargs).to_tensor().to_vector<double>();
}

TEST(Module, RefusesArgumentsInTorchScriptsWords) {
  const Module module = load(package_of({{"forward(test.Net self, Tensor input) -> Tensor",
                                          "graph(%self : test.Net, %input : Tensor):\n return (%input)"}}));
  const auto refuses = [&](const std::vector<Value>& args, const char* opening) {
    EXPECT_THAT([&] { module.forward(args); }, ThrowsMessage<Error>(StartsWith(opening)));
  };
  refuses({1, 2}, "Expected at most 2 argument(s) for operator 'forward', but received 3 argument(s)");
  refuses({5}, "forward() Expected a value of type 'Tensor' for argument 'input' but instead found type 'int'");
  refuses({}, "forward() is missing value for argument 'input'");
  EXPECT_ERROR(module.forward({}), "Declaration: forward(");
  EXPECT_ERROR(module.run_method("encode"), "forward");
}

TEST(Tensor, TakesItsDtypeFromItsMemoryAndItsOverloadsFromItsArguments) {
  double numbers[] = {1, 2, 3};
  const Tensor x = from_blob(numbers, {3});
  EXPECT_EQ(x.dtype(), DType::Float64);
  EXPECT_THAT(call_op("aten::gt", {x, 1.5}).to_tensor().to_vector<int64_t>(), ElementsAre(0, 1, 1));
  EXPECT_NEAR(call_op("aten::softmax", {x, -1}).to_tensor().sum().item<double>(), 1, 1e-12);
  EXPECT_ERROR(call_op("aten::softmax", {x}), "aten::softmax.int(");
}

TEST(Module, BindsDefaultsAndKeywords) {
  const Module module = make_module();
  EXPECT_THAT(run(module), ElementsAre(30, 10));
  EXPECT_THAT(run(module, {{"scale", 0.5}}), ElementsAre(15, 5));
  EXPECT_ERROR(run(module, {{"size", 1}}), "Unknown keyword argument 'size'");
  EXPECT_ERROR(run(module, {{"input", ones({2})}}), "multiple values for argument 'input'");
}

TEST(Module, AFailureSaysWhereAndLeavesItUsable) {
  for (const bool optimize : {true, false}) {
    const Module module = make_module({.optimize = optimize});
    for (const char* part : {"aten::mul", "[2]", "[3]", "body.head", "model.py", "12"}) {
      EXPECT_ERROR(module.forward({ones({3})}), part);
    }
    EXPECT_THAT(run(module), ElementsAre(30, 10));
  }
}

TEST(Module, ALinkFailureListsEveryMissingOperator) {
  const auto link = [] {
    load(package_of({{"forward(test.Net self, Tensor x) -> Tensor", R"(
      graph(%self : test.Net, %x : Tensor):
        %y : Tensor = absent::first(%x)
        %z : Tensor = absent::second(%y)
        return (%z))"}}));
  };
  EXPECT_ERROR(link(), "absent::first");
  EXPECT_ERROR(link(), "absent::second");
}

TEST(Module, ConvertsWhatWasFloatInThePackage) {
  Module module = make_module();
  EXPECT_EQ(module.parameters().size(), 1U);
  for (const DType dtype : {DType::Int32, DType::Float64, DType::Float16, DType::BFloat16}) {
    module.to(dtype);
    EXPECT_EQ(module.parameters().at(0).dtype(), dtype);
    EXPECT_TRUE(module.attr("weight").to_tensor().is_same(module.attr("tied").to_tensor()));
    EXPECT_EQ(module.attr("order").to_tensor().dtype(), DType::Int64);
    EXPECT_THAT(run(module), ElementsAre(30, 10));
  }
}

TEST(Module, SeesAWriteToAParameterThatItHadFrozen) {
  const Module module = make_module();
  EXPECT_THAT(run(module), ElementsAre(30, 10));
  module.parameters().at(0).data<float>()[2] = 7;
  EXPECT_THAT(run(module), ElementsAre(7, 10));
}

TEST(Module, AClonesStateIsItsOwnAndItsWeightsAreShared) {
  const Module module = make_module();
  EXPECT_EQ(module.run_method("count").to_int(), 6);
  const Module clone = module.clone();
  EXPECT_EQ(module.run_method("count").to_int(), 7);
  EXPECT_EQ(clone.run_method("count").to_int(), 7);
  EXPECT_EQ(clone.parameters().at(0).raw_data(), module.parameters().at(0).raw_data());
}

TEST(Module, AResultDoesNotFollowTheState) {
  const Module module = load(package_of({{"forward(test.Net self, Tensor x) -> Tensor", R"(
    graph(%self : test.Net, %x : Tensor):
      %total : Tensor = prim::GetAttr[name="total"](%self)
      %sum : Tensor = aten::add_(%total, %x)
      return (%sum))"}},
                                        {{"total", tensor<float>({5}), Class::Role::Buffer}}));
  const Tensor first = module.forward({ones({1})}).to_tensor();
  first.fill_(100);
  EXPECT_EQ(module.forward({ones({1})}).to_tensor().item<float>(), 7);
  EXPECT_EQ(first.item<float>(), 100);
}

TEST(Module, AParameterMayRequireAGradient) {
  const Module module = make_module();
  EXPECT_THAT(run(module), ElementsAre(30, 10));
  const Tensor weight = module.parameters().at(0).set_requires_grad();
  module.forward({tensor<float>({2, 3})}).to_tensor().sum().backward();
  EXPECT_THAT(weight.grad().to_vector<float>(), ElementsAre(3, 0, 2));
}

}  // namespace
}  // namespace modelrun::testing
