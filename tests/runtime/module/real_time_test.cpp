#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>

#include "tests/format/scratch_folder.h"
#include "tests/runtime/packages.h"

namespace {

/// Where this thread records the locks that it takes, if anywhere.
thread_local std::set<const void*>* taken_locks = nullptr;

}  // namespace

// The program is linked so that these stand in for the functions.
#define RECORD_LOCKS(function, Lock)                       \
  extern "C" int __real_##function(Lock* lock);            \
  extern "C" int __wrap_##function(Lock* lock) {           \
    if (taken_locks != nullptr) taken_locks->insert(lock); \
    return __real_##function(lock);                        \
  }
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)
RECORD_LOCKS(pthread_mutex_lock, pthread_mutex_t)
RECORD_LOCKS(pthread_rwlock_rdlock, pthread_rwlock_t)
RECORD_LOCKS(pthread_rwlock_wrlock, pthread_rwlock_t)
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,bugprone-macro-parentheses)

namespace modelrun::testing {
namespace {

/// A streaming encoder and decoder with a gain, large enough for its weights to be mapped.
Package streaming_package() {
  return package_of({{"forward(test.Net self, Tensor x) -> Tensor", R"(
    graph(%self : test.Net, %x : Tensor):
      %history : Tensor = prim::GetAttr[name="history"](%self)
      %filters : Tensor = prim::GetAttr[name="filters"](%self)
      %spreaders : Tensor = prim::GetAttr[name="spreaders"](%self)
      %mixer : Tensor = prim::GetAttr[name="mixer"](%self)
      %gain : Tensor = prim::GetAttr[name="gain"](%self)
      %time : int = prim::Constant[value=2]()
      %back : int = prim::Constant[value=-2]()
      %none : NoneType = prim::Constant()
      %stride : int[] = prim::Constant[value=[2]]()
      %parts : Tensor[] = prim::ListConstruct(%history, %x)
      %joined : Tensor = aten::cat(%parts, %time)
      %tail : Tensor = aten::slice(%joined, %time, %back)
      %kept : Tensor = aten::copy_(%history, %tail)
      %a : Tensor = aten::conv1d(%joined, %filters)
      %b : Tensor = aten::tanh(%a)
      %c : Tensor = aten::conv_transpose1d(%b, %spreaders, %none, %stride)
      %d : Tensor = aten::linear(%c, %mixer)
      %y : Tensor = aten::mul(%d, %gain)
      return (%y))"}},
                    {{"history", zeros({1, 512, 2}), Class::Role::Buffer},
                     {"filters", randn({768, 512, 3})},
                     {"spreaders", randn({768, 16, 4})},
                     {"mixer", randn({32, 34})},
                     {"gain", ones({1}), Class::Role::Buffer}});
}

class RealTime : public ::testing::Test {
 protected:
  RealTime() { write_package(streaming_package(), folder / "model.pkg"); }

  Module warmed_up(Module module) const {
    for (int call = 0; call < 3; ++call) module.forward(arguments);
    return module;
  }
  Module loaded() const { return warmed_up(load(folder / "model.pkg", {.threads = 1})); }

  std::set<const void*> locks_of(const Module& module) const {
    std::set<const void*> locks;
    taken_locks = &locks;
    module.forward(arguments);
    taken_locks = nullptr;
    return locks;
  }

  const ScratchFolder folder;
  const std::vector<Value> arguments{randn({1, 512, 16})};
};

TEST_F(RealTime, ChangingAGainPreparesAndAllocatesNothing) {
  Module module = loaded();
  const Tensor at_full_gain = module.forward(arguments).to_tensor();
  const Tensor first = module.attr("gain").to_tensor();
  const Tensor second = ones({1});
  const auto turn_knob = [&](int step) {
    const Tensor& gain = step % 3 == 0 ? second : first;
    module.set_attr("gain", gain);
    gain.data<float>()[0] = static_cast<float>(step);
    EXPECT_TRUE(allclose(module.forward(arguments).to_tensor(), at_full_gain * step));
  };
  const uint64_t optimizations = counters().methods_specialized;
  turn_knob(1);
  [[maybe_unused]] const uint64_t allocations = counters().system_allocations;
  for (int step = 2; step < 9; ++step) turn_knob(step);
  EXPECT_EQ(counters().methods_specialized, optimizations);
#ifndef __SANITIZE_ADDRESS__
  EXPECT_EQ(counters().system_allocations, allocations);
#endif
}

TEST_F(RealTime, ASteadyCallSharesNoLockWithAnotherModuleOrAClone) {
  const Module module = loaded();
  const Module clone = warmed_up(module.clone());
  const Module other = loaded();
  const std::set<const void*> own = locks_of(module);
  EXPECT_FALSE(own.empty());
  for (const Module& neighbour : {clone, other}) {
    for (const void* lock : locks_of(neighbour)) EXPECT_FALSE(own.contains(lock));
  }
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/// From here on, this thread can only exit: any other system call kills it.
bool forbid_system_calls() {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)};
  const sock_fprog program{std::size(rules), rules};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_F(RealTime, ASteadyCallMakesNoSystemCall) {
  const auto run = [&] {
    Module module = loaded();
    const Tensor gain = ones({1});
    if (!forbid_system_calls()) _exit(2);
    for (int call = 0; call < 20; ++call) {
      module.set_attr("gain", gain);
      module.forward(arguments);
    }
    _exit(0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
}
#endif

}  // namespace
}  // namespace modelrun::testing
