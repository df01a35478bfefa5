#include <modelrun/libtorch/settings.h>

#include <mutex>

namespace modelrun::libtorch {

ExecutorSwitches& executor_switches() {
  static constinit ExecutorSwitches switches;
  return switches;
}

}  // namespace modelrun::libtorch

namespace at {

void set_num_threads(int threads) {
  TORCH_CHECK(threads > 0, "Expected positive number of threads");
  modelrun::libtorch::translated([&] { modelrun::set_default_threads(threads); });
}

Context& globalContext() {
  static constinit Context context;
  return context;
}

}  // namespace at

namespace torch::jit {
namespace {

std::mutex strategy_mutex;
FusionStrategy fusion_strategy = {{FusionBehavior::STATIC, 2}, {FusionBehavior::DYNAMIC, 10}};

}  // namespace

FusionStrategy getFusionStrategy() {
  const std::scoped_lock lock(strategy_mutex);
  return fusion_strategy;
}

FusionStrategy setFusionStrategy(const FusionStrategy& strategy) {
  const std::scoped_lock lock(strategy_mutex);
  return std::exchange(fusion_strategy, strategy);
}

}  // namespace torch::jit
