// `make test-threads` runs these under ThreadSanitizer.

#include <fmt/format.h>
#include <modelrun/operator.h>

#include <latch>
#include <thread>

#include "tests/format/scratch_folder.h"
#include "tests/runtime/sample_models.h"
#include "tests/runtime/text_modules.h"

namespace modelrun::testing {
namespace {

using namespace std::chrono_literals;

constexpr int kThreads = 8;

void on_each_thread(const std::function<void(int)>& work) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(thread));
    });
  }
}

Tensor images(int kind) { return noise({1 + kind % 2, 4, 2 + kind, 12 - kind}, kind); }

std::vector<float> answer(const Module& module, const Tensor& input) {
  return module.forward({input}).to_tensor().to_vector<float>();
}

/// A call that has started on another thread, and stays inside its first operator until finish().
class HeldCall {
 public:
  HeldCall(const Module& module, const Tensor& input)
      : thread_([this, module, input] {
          bool is_first = true;
          const auto hold = [&](const OperatorEvent&) {
            if (!std::exchange(is_first, false)) return;
            started_.count_down();
            released_.wait();
          };
          result_ = module.forward({input}, {}, {.observer = hold}).to_tensor();
        }) {
    started_.wait();
  }

  std::vector<float> finish() {
    released_.count_down();
    thread_.join();
    return result_.to_vector<float>();
  }

 private:
  std::latch started_{1};
  std::latch released_{1};
  Tensor result_;
  std::thread thread_;
};

class Threads : public ::testing::TestWithParam<LoadOptions> {};

INSTANTIATE_TEST_SUITE_P(Concurrency, Threads,
                         ::testing::Values(LoadOptions{.threads = 1}, LoadOptions{.threads = 2},
                                           LoadOptions{.threads = 1, .optimize = false}));

TEST_P(Threads, ShareOneModuleWithChangingShapes) {
  constexpr int kKinds = 10;
  const Module alone = load(network(), GetParam());
  const Module shared = load(network(), GetParam());
  // The threads come first, so that they also race to specialise, pack and prepare.
  std::vector<std::vector<float>> answers(kThreads * kKinds);
  on_each_thread([&](int thread) {
    for (int turn = 0; turn < kKinds; ++turn) {
      const int kind = (thread + turn * 3) % kKinds;
      answers[thread * kKinds + kind] = answer(shared, images(kind));
    }
  });
  for (int kind = 0; kind < kKinds; ++kind) {
    const std::vector<float> expected = answer(alone, images(kind));
    for (int thread = 0; thread < kThreads; ++thread) ASSERT_EQ(answers[thread * kKinds + kind], expected);
  }
}

TEST_P(Threads, EachKeepTheStateOfTheirOwnClone) {
  const Module original = load(accumulator(), GetParam());
  on_each_thread([&](int thread) {
    const Module clone = original.clone();
    for (int turn = 1; turn <= 50; ++turn) ASSERT_EQ(answer(clone, full({1}, thread))[0], 2 * (5 + turn * thread));
    EXPECT_EQ(clone.run_method("length").to_int(), 50);
  });
  EXPECT_EQ(original.run_method("length").to_int(), 0);
}

TEST_P(Threads, TakeTurnsWithOneState) {
  const Module module = load(accumulator(), GetParam());
  std::vector<float> seen(kThreads * 25);
  on_each_thread([&](int thread) {
    for (int turn = 0; turn < 25; ++turn) {
      seen[thread * 25 + turn] = answer(module, ones({1}))[0];
      EXPECT_GT(module.run_method("length").to_int(), turn);
      EXPECT_GT(module.clone().attr("history").items().size(), turn);
    }
  });
  std::ranges::sort(seen);
  for (size_t call = 0; call < seen.size(); ++call) ASSERT_EQ(seen[call], 2 * (6 + call));
}

TEST(Concurrency, LoadingAndRegistering) {
  const ScratchFolder folder;
  write_package(network(), folder / "network.pkg");
  const std::vector<float> expected = answer(load(network(), {.threads = 1}), images(0));
  std::atomic<int> winners = 0;
  on_each_thread([&](int thread) {
    register_op(fmt::format("race::own{}(int x) -> int", thread), [thread](int x) { return x + thread; });
    try {
      register_op("race::contested(int x) -> int", [](int x) { return -x; });
      ++winners;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("already registered"));
    }
    const Module user = module_of(fmt::format(R"(graph(%self : test.M, %x : int):
      %y : int = race::own{}(%x)
      %z : int = race::contested(%y)
      return (%z))",
                                              thread));
    EXPECT_EQ(user.forward({10}).to_int(), -10 - thread);
    EXPECT_EQ(answer(load(folder / "network.pkg", {.threads = 1}), images(0)), expected);
  });
  EXPECT_EQ(winners, 1);
}

TEST(Concurrency, CallsSeeWholeConversionsAndAssignments) {
  Module module = module_of(R"(graph(%self : test.M, %x : Tensor):
    %weight : Tensor = prim::GetAttr[name="weight"](%self)
    %y : Tensor = aten::linear(%x, %weight)
    return (%y))",
                            {{"weight", ones({4, 4})}}, {.threads = 1});
  on_each_thread([&](int thread) {
    for (int turn = 0; turn < 20; ++turn) {
      if (thread == 0) module.to(turn % 2 == 0 ? DType::Float64 : DType::Float32);
      if (thread == 1) module.set_attr("weight", full({4, 4}, 1 + turn % 2));
      EXPECT_THAT(answer(module, ones({4})), ::testing::AnyOf(::testing::Each(4), ::testing::Each(8)));
    }
  });
}

TEST(Concurrency, ConversionWaitsForARunningCall) {
  Module module = load(network(), {.threads = 1});
  const std::vector<float> expected = answer(module, images(0));
  HeldCall call(module, images(0));
  std::atomic<bool> converted = false;
  std::thread converter([&] { converted = module.to(DType::Float64).dtype().has_value(); });
  std::this_thread::sleep_for(20ms);
  EXPECT_FALSE(converted);
  EXPECT_EQ(call.finish(), expected);
  converter.join();
  EXPECT_EQ(module.parameters()[0].dtype(), DType::Float64);
}

TEST(Concurrency, WritingAParameterDuringACallIsRefused) {
  const Module module = load(network(), {.threads = 1});
  const std::vector<float> expected = answer(module, images(0));
  const Tensor weight = module.parameters()[0];
  HeldCall call(module, images(0));
  EXPECT_THAT([&] { weight.fill_(0); }, fails_with("a module that is running"));
  EXPECT_THAT([&] { weight.data<float>(); }, fails_with("a module that is running"));
  EXPECT_EQ(call.finish(), expected);
  weight.fill_(0);
  EXPECT_NE(answer(module, images(0)), expected);
}

TEST(Concurrency, ADeadlineEndsTheWaitForState) {
  const Module module = load(accumulator());
  HeldCall call(module, ones({1}));
  EXPECT_THAT([&] { module.run_method("length", {}, {}, {.timeout = 1ms}); }, fails_with("timeout"));
  EXPECT_THAT([&] { module.run_method("length", {}, {}, {.cancelled = [] { return true; }}); },
              fails_with("cancelled"));
  EXPECT_EQ(call.finish()[0], 12);
}

}  // namespace
}  // namespace modelrun::testing
