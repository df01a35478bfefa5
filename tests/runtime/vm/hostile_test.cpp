// Well-formed packages that set out to do harm, and the limits that stop them.

#include <fmt/format.h>
#include <pthread.h>

#include <cmath>

#include "core/value/value_repr.h"
#include "tests/format/scratch_folder.h"
#include "tests/runtime/text_modules.h"

namespace modelrun::testing {
namespace {

using ::testing::ElementsAre;
using namespace std::chrono_literals;

const CallOptions kSmall{.memory_limit = 1U << 20U};

class HostileProgram : public ::testing::TestWithParam<bool> {
 protected:
  static Module make(const std::string& body, const Attributes& attributes = {}) {
    return module_of("graph(%self : test.M):\n" + body, attributes, {.optimize = GetParam()});
  }
  static void expect_error(const std::string& text, const Module& module, const CallOptions& options = {}) {
    EXPECT_THAT([&] { module.forward({}, {}, options); }, fails_with(text));
  }
  /// Leaves in %name a list or tuple that holds one thing twice, 100 levels deep: 2^100 parts in 100 objects.
  static std::string doubling(const std::string& name, const std::string& construct, int levels = 100) {
    return fmt::format(R"(
      %levels : int = prim::Constant[value={}]()
      %yes : bool = prim::Constant[value=1]()
      %{} : Any = prim::Loop(%levels, %yes, %levels)
        block0(%level : int, %inner : Any):
          %outer : Any = prim::{}(%inner, %inner)
          -> (%yes, %outer)
    )",
                       levels, name, construct);
  }
};

INSTANTIATE_TEST_SUITE_P(Optimized, HostileProgram, ::testing::Bool());

TEST_P(HostileProgram, CannotChangeAListThatItCallsAnInt) {
  const Module module = make(R"(
    %disguised : int = prim::GetAttr[name="sizes"](%self)
    %list : int[] = prim::unchecked_cast(%disguised)
    %same : int[] = aten::append(%list, %disguised)
    return (%self))",
                             {{"sizes", Shape{1, 2}}});
  expect_error("it is a constant", module);
  EXPECT_EQ(module.attr("sizes").repr(), "[1, 2]");
}

TEST_P(HostileProgram, CannotReshapeAWeightThatItCallsAnInt) {
  const Module module = make(R"(
    %disguised : int = prim::GetAttr[name="weight"](%self)
    %weight : Tensor = prim::unchecked_cast(%disguised)
    %same : Tensor = aten::t_(%weight)
    return (%self))",
                             {{"weight", ones({2, 3})}});
  expect_error("it is a weight of a module that is running", module);
  EXPECT_EQ(module.parameters()[0].sizes(), Shape({2, 3}));
}

TEST_P(HostileProgram, CannotKeepStateInAFoldedConstant) {
  const Module module = make(R"(
    %one : int = prim::Constant[value=1]()
    %disguised : int = prim::ListConstruct(%one)
    %list : int[] = prim::unchecked_cast(%disguised)
    %holder : Any = prim::TupleConstruct(%disguised, %self)
    %again : int[], %other : Any = prim::TupleUnpack(%holder)
    %same : int[] = aten::append(%again, %one)
    %length : int = aten::len(%list)
    return (%same))");
  for (int call = 0; call < 2; ++call) {
    if (GetParam()) {
      expect_error("it is a constant", module);
    } else {
      EXPECT_EQ(module.forward().repr(), "[1, 1]");
    }
  }
}

TEST_P(HostileProgram, GivesAKernelAValueOfAnotherType) {
  expect_error("expected Tensor, but found str", make(R"(
    %zero : int = prim::Constant[value=0]()
    %text : Tensor = prim::GetAttr[name="text"](%self)
    %y : Tensor = aten::cumsum(%text, %zero)
    return (%y))",
                                                      {{"text", "abc"}}));
}

TEST_P(HostileProgram, ComparesValuesWithoutEnd) {
  expect_error("timeout", make(doubling("a", "ListConstruct") + doubling("b", "ListConstruct") + R"(
    %x : Any = prim::DictConstruct(%levels, %a)
    %y : Any = prim::DictConstruct(%levels, %b)
    %equal : bool = aten::eq.list(%x, %y)
    return (%equal))"),
               {.timeout = 20ms});
}

TEST_P(HostileProgram, ChecksATypeWithoutEnd) {
  std::string type = "int";
  for (int level = 0; level < 100; ++level) type += "[]";
  expect_error(
      "timeout",
      make(doubling("a", "ListConstruct") + "%is : bool = prim::isinstance[types=[" + type + "]](%a)\n return (%is)"),
      {.timeout = 20ms});
}

TEST_P(HostileProgram, HashesAKeyWithoutEnd) {
  expect_error("key is too large",
               make(doubling("a", "TupleConstruct", 31) + "%d : Any = prim::DictConstruct(%a, %a)\n return (%d)"));
}

TEST_P(HostileProgram, BuildsAVastString) {
  expect_error("memory limit", make(R"(
    %text : str = prim::Constant[value="a"]()
    %width : int = prim::Constant[value=2000000000]()
    %long : str = aten::ljust(%text, %width)
    return (%long))"),
               kSmall);
}

TEST_P(HostileProgram, ReturnsAVastView) {
  const Module module = make(R"(
    %view : Tensor = prim::GetAttr[name="view"](%self)
    return (%view))",
                             {{"view", ones({1}).expand({int64_t{1} << 50U})}});
  expect_error("the result, written out in full", module);
}

TEST_P(HostileProgram, WritesThroughAVastOverlappingView) {
  const Module module = make(R"(
    %small : Tensor = prim::GetAttr[name="small"](%self)
    %sizes : int[] = prim::Constant[value=[1000, 1000, 1000, 10]]()
    %strides : int[] = prim::Constant[value=[1, 1, 1, 1]]()
    %view : Tensor = aten::as_strided(%small, %sizes, %strides)
    %same : Tensor = aten::zero_(%view)
    return (%small))",
                             {{"small", ones({5000})}});
  expect_error("too large for the call's memory limit", module, kSmall);
  expect_error("timeout", module, {.timeout = 20ms, .memory_limit = size_t{1} << 30U});
}

TEST_P(HostileProgram, RecursesOnASmallStack) {
  Module module = make("%again : Any = prim::CallMethod[name=\"forward\"](%self)\n return (%again)");
  expect_error("RecursionError", module);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{384} << 10U);
  pthread_t thread;
  const auto run = [](void* argument) -> void* {
    expect_error("RecursionError", *static_cast<Module*>(argument));
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &module), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_P(HostileProgram, SendsEscapeSequences) {
  std::string printed;
  const TextHandler previous = set_print_handler([&](std::string_view line) { printed = line; });
  expect_error(R"(\x1b[2J\u009b\u202e)", make(R"(
    %text : str = prim::GetAttr[name="text"](%self)
     = prim::Print(%text)
     = prim::RaiseException(%text)
    return (%text))",
                                              {{"text", "\x1b[2J\xc2\x9b\xe2\x80\xae"}}));
  set_print_handler(previous);
  EXPECT_EQ(printed, R"(\x1b[2J\u009b\u202e)");
}

TEST(HostilePackage, CallsThatDoubleAreStoppedWhileTheyAreInlined) {
  constexpr int kLevels = 60;
  std::map<std::string, std::string> methods{{fmt::format("m{}", kLevels), "graph(%self : test.M):\n return (%self)"}};
  for (int level = 0; level < kLevels; ++level) {
    const std::string call = fmt::format("%x : Any = prim::CallMethod[name=\"m{}\"](%self)\n", level + 1);
    methods[fmt::format("m{}", level)] = "graph(%self : test.M):\n" + call + call + "return (%x)";
  }
  const Module module = load(package_of_graphs(methods));
  EXPECT_THAT([&] { module.run_method("m0", {}, {}, {.timeout = 10ms}); }, fails_with("timeout"));
}

TEST(HostilePackage, AnExpandedWeightIsNotPackedPastTheMemoryLimit) {
  const Module module = module_of(R"(graph(%self : test.M, %x : Tensor):
    %weight : Tensor = prim::GetAttr[name="weight"](%self)
    %y : Tensor = aten::linear(%x, %weight)
    return (%y))",
                                  {{"weight", ones({1, 1}).expand({20'000, 20'000})}});
  EXPECT_THAT([&] { module.forward({ones({1, 20'000})}, {}, kSmall); }, fails_with("memory limit"));
}

TEST(HostilePackage, CannotStoreAVastView) {
  const ScratchFolder folder;
  for (const int64_t rows : {0, 1}) {
    const Package package = package_of_graphs({}, {{"view", ones({rows, 1}).expand({rows, int64_t{1} << 40U})}});
    EXPECT_THAT([&] { write_package(package, folder / "model.pkg"); }, fails_with("more than its storage holds"));
  }
}

TEST(HostileValues, AnArgumentCannotBeAVastView) {
  const Module module = module_of("graph(%self : test.M, %x : Tensor):\n return (%self)");
  EXPECT_THAT([&] { module.forward({empty({int64_t{1} << 50U, 0})}); }, fails_with("too large"));
}

TEST(HostilePackage, ALiteralCannotAlsoBeState) {
  const Value list = Shape{1, 2};
  Package package = package_of_graphs({{"forward", "graph(%self : test.M):\n return (%self)"}}, {{"list", list}});
  ir::Graph graph = package.functions.begin()->second->graph.clone();
  graph.body().nodes.push_back(graph.make_constant(list));
  package.functions.begin()->second = function_of("forward", std::move(graph));
  EXPECT_THAT([&] { load(package); }, fails_with("is also stored in the module"));
}

TEST(HostilePackage, ADefaultCannotBeATensor) {
  Package package = package_of_graphs({{"forward", "graph(%self : test.M, %x : Tensor):\n return (%x)"}});
  const Function& original = *package.functions.begin()->second;
  Function changed{original.schema, original.graph.clone()};
  changed.schema.arguments[1].default_value = ones({2});
  package.functions.begin()->second = std::make_shared<Function>(std::move(changed));
  EXPECT_THAT([&] { load(package); }, fails_with("belongs among the package's constants"));
}

TEST(HostilePackage, LongPathsAreNotSpelledOutForEverySubmodule) {
  Package package = package_of_graphs({}, {{std::string(2000, 'a'), Value()}});
  package.root->slots[0] = make_ref<Object>(package.classes[0]);
  EXPECT_THAT([&] { load(package); }, fails_with("path is longer than 1024 bytes"));
}

TEST(HostilePackage, ObjectsOfOneClassCannotMultiplyItsMethods) {
  std::map<std::string, std::string> methods;
  for (int index = 0; index < 500; ++index) methods[fmt::format("m{}", index)] = "graph(%self):\n return (%self)";
  Package package = package_of_graphs(methods, {{"children", Value::list()}});
  for (int index = 0; index < 4000; ++index)
    package.root->slots[0].to_list().items.emplace_back(make_ref<Object>(package.classes[0]));
  EXPECT_THAT([&] { load(package); }, fails_with("more than 2000000 attributes and methods"));
}

TEST(HostileValues, KeysThatAllCollideAreRefused) {
  Dict dict;
  EXPECT_THAT(
      [&] {
        for (int count = 0; count < 1000; ++count) dict.set(NAN, count);
      },
      fails_with("look alike but differ"));
}

TEST(HostileValues, OneLongStringRepeatedPrintsBriefly) {
  const Value list = Value::list(ValueList(100'000, std::string(size_t{1} << 20U, 'a')));
  EXPECT_EQ(abridged_repr(list, 3), "['aaa'..., ...]");
}

TEST(Results, DoNotChangeWithLaterCalls) {
  const Module module = module_of(R"(graph(%self : test.M):
    %count : Tensor = prim::GetAttr[name="count"](%self)
    %seen : int[] = prim::GetAttr[name="seen"](%self)
    %one : int = prim::Constant[value=1]()
    %a : Tensor = aten::add_(%count, %one)
    %b : int[] = aten::append(%seen, %one)
    %both : Any = prim::TupleConstruct(%count, %seen)
    return (%both))",
                                  {{"count", tensor<float>({5})}, {"seen", Shape{0}}});
  const Value first = module.forward();
  EXPECT_THAT(module.forward().items()[0].to_tensor().to_vector<float>(), ElementsAre(7));
  EXPECT_THAT(first.items()[0].to_tensor().to_vector<float>(), ElementsAre(6));
  EXPECT_EQ(first.items()[1].repr(), "[0, 1]");
}

}  // namespace
}  // namespace modelrun::testing
