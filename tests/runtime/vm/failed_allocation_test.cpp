// The linker sends our code's calls of operator new here (see CMakeLists.txt), so that each can fail in its turn.

#include <new>

#include "core/tensor/allocator.h"
#include "tests/format/scratch_folder.h"
#include "tests/runtime/sample_models.h"
#include "tests/runtime/text_modules.h"

namespace {

/// How many more allocations succeed before one fails. Negative when none is to.
thread_local int64_t countdown = -1;

bool should_fail() {
  if (countdown < 0) return false;
  return countdown-- == 0;
}

}  // namespace

void* real_new(size_t bytes) asm("__real__Znwm");
void* failing_new(size_t bytes) asm("__wrap__Znwm");
void* real_aligned_new(size_t bytes, std::align_val_t alignment,
                       const std::nothrow_t& tag) asm("__real__ZnwmSt11align_val_tRKSt9nothrow_t");
void* failing_aligned_new(size_t bytes, std::align_val_t alignment,
                          const std::nothrow_t& tag) asm("__wrap__ZnwmSt11align_val_tRKSt9nothrow_t");

void* failing_new(size_t bytes) {
  if (should_fail()) throw std::bad_alloc();
  return real_new(bytes);
}

void* failing_aligned_new(size_t bytes, std::align_val_t alignment, const std::nothrow_t& tag) {
  return should_fail() ? nullptr : real_aligned_new(bytes, alignment, tag);
}

namespace modelrun::testing {
namespace {

constexpr LoadOptions kOneThread{.threads = 1};

/// Runs `work` on a new `prepare()`, failing its first allocation, then its second, and so on until it needs no more.
/// `check` is told whether the work was refused.
void fail_each_allocation(const std::function<Module()>& prepare, const std::function<void(Module&)>& work,
                          const std::function<void(Module&, bool)>& check) {
  // Under the sanitizers, where every tensor is an allocation and all is slow, a sample has to do.
#ifdef __SANITIZE_ADDRESS__
  constexpr int64_t kStep = 23;
#else
  constexpr int64_t kStep = 1;
#endif
  int refusals = 0;
  for (int64_t successes = 0; !::testing::Test::HasFailure(); successes += successes < 50 ? 1 : kStep) {
    SCOPED_TRACE(successes);
    Module module = prepare();
    bool refused = false;
    countdown = successes;
    try {
      work(module);
    } catch (const Error&) {
      refused = true;
    }
    const bool has_failed = std::exchange(countdown, -1) < 0;
    refusals += refused ? 1 : 0;
    check(module, refused);
    if (!has_failed) break;
  }
  EXPECT_GT(refusals, 0);
}

class FailedAllocation : public ::testing::Test {
 protected:
  static Module fresh() { return load(network(), kOneThread); }
  std::vector<float> answer(const Module& module) const {
    return module.forward({input}).to_tensor().to_vector<float>();
  }
  void expect_usable(const Module& module) const {
    EXPECT_THAT(answer(module), ::testing::Pointwise(::testing::FloatNear(1e-4), expected));
  }

  const Tensor input = noise({1, 4, 2, 2}, 0);
  const std::vector<Value> arguments{input};
  const std::vector<float> expected = answer(fresh());
};

TEST_F(FailedAllocation, InAFirstCallLeavesTheModuleUsable) {
  fail_each_allocation(
      fresh, [&](Module& module) { module.forward(arguments); }, [&](Module& module, bool) { expect_usable(module); });
}

TEST_F(FailedAllocation, InAConversionLeavesTheModuleUnchanged) {
  fail_each_allocation(
      fresh, [](Module& module) { module.to(DType::Float64); },
      [&](Module& module, bool refused) {
        EXPECT_EQ(module.dtype().has_value(), !refused);
        for (const Tensor& parameter : module.parameters())
          EXPECT_EQ(parameter.dtype(), refused ? DType::Float32 : DType::Float64);
        if (refused) expect_usable(module);
      });
}

TEST_F(FailedAllocation, InACloneOrAnAssignmentLeavesTheStateAlone) {
  const Value weight = full({1}, 2);
  const auto work = [&](Module& module) {
    module.clone();
    module.set_attr("weight", weight);
    module.named_parameters();
  };
  fail_each_allocation(
      [] { return load(accumulator()); }, work,
      [](Module& module, bool) { EXPECT_EQ(module.forward({ones({1})}).to_tensor().item<float>(), 12); });
}

TEST_F(FailedAllocation, InALoadIsAnError) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "model.pkg";
  write_package(accumulator(), path);
  Module placeholder = load(path);
  fail_each_allocation([&] { return placeholder; }, [&](Module& module) { module = load(path); },
                       [](Module& module, bool) { EXPECT_EQ(module.run_method("length").to_int(), 0); });
}

TEST_F(FailedAllocation, AtAnyMemoryLimitLeavesTheModuleUsableAndHoldsNothing) {
  const Module module = fresh();
  expect_usable(module);
  const MemoryLimitScope outer(size_t{1} << 30U);
  const size_t allowance = memory_allowance();
  size_t limit = 0;
  for (;; limit += 64) {
    try {
      module.forward(arguments, {}, {.memory_limit = limit});
      break;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), ::testing::HasSubstr("memory limit"));
    }
    ASSERT_EQ(memory_allowance(), allowance);
  }
  EXPECT_GT(limit, 0);
  expect_usable(module);
}

}  // namespace
}  // namespace modelrun::testing
