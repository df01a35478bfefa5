#pragma once

#include <modelrun/libtorch/tensor_options.h>
#include <modelrun/random.h>

#include <atomic>

/// Threads, devices and seeds, and the switches that tune libtorch's executor. Those never change a result, so here
/// they only remember what they were set to.
namespace at {

MODELRUN_API void set_num_threads(int threads);
inline int get_num_threads() { return modelrun::default_threads(); }
inline void init_num_threads() {}
/// A call runs one operator at a time.
inline void set_num_interop_threads(int /*threads*/) {}
inline int get_num_interop_threads() { return 1; }

/// Runs the whole range on the calling thread.
template <class Body>
void parallel_for(int64_t first, int64_t last, int64_t /*grain*/, const Body& body) {
  if (first < last) body(first, last);
}
inline int get_thread_num() { return 0; }
inline bool in_parallel_region() { return false; }

inline void manual_seed(uint64_t seed) { modelrun::manual_seed(seed); }

inline bool hasCUDA() { return modelrun::device_count() > 0; }
inline bool hasMPS() { return false; }
inline bool hasXPU() { return false; }
inline bool hasHIP() { return false; }
inline bool hasMKL() { return false; }
inline bool hasOpenMP() { return true; }

/// Each of these allows a shortcut or asks for a library. Results stay exact float32.
class Context {
 public:
#define MODELRUN_SWITCH(getter, setter, initial) \
 private:                                        \
  bool getter##_ = initial;                      \
                                                 \
 public:                                         \
  bool getter() const { return getter##_; }      \
  void setter(bool on) { getter##_ = on; }
  MODELRUN_SWITCH(allowTF32CuBLAS, setAllowTF32CuBLAS, false)
  MODELRUN_SWITCH(allowTF32CuDNN, setAllowTF32CuDNN, true)
  MODELRUN_SWITCH(benchmarkCuDNN, setBenchmarkCuDNN, false)
  MODELRUN_SWITCH(userEnabledCuDNN, setUserEnabledCuDNN, true)
  MODELRUN_SWITCH(userEnabledMkldnn, setUserEnabledMkldnn, true)
  MODELRUN_SWITCH(deterministicCuDNN, setDeterministicCuDNN, false)
  MODELRUN_SWITCH(userEnabledNNPACK, setUserEnabledNNPACK, true)
#undef MODELRUN_SWITCH

  void setFloat32MatmulPrecision(const std::string& /*precision*/) {}
  /// Says that it cannot be done.
  static bool setFlushDenormal(bool /*on*/) { return false; }
  static bool hasCUDA() { return at::hasCUDA(); }
  static bool hasMPS() { return false; }
};

MODELRUN_API Context& globalContext();

}  // namespace at

namespace torch::cuda {

inline bool is_available() { return hasCUDA(); }
inline bool cudnn_is_available() { return hasCUDA(); }
inline DeviceIndex device_count() { return static_cast<DeviceIndex>(modelrun::device_count()); }
/// Every call and operator has finished its work when it returns.
inline void synchronize(int64_t /*index*/ = -1) { TORCH_CHECK(is_available(), "No CUDA GPUs are available"); }
/// One generator serves every device.
inline void manual_seed(uint64_t seed) {
  if (is_available()) at::manual_seed(seed);
}
inline void manual_seed_all(uint64_t seed) { cuda::manual_seed(seed); }

}  // namespace torch::cuda

namespace torch::mps {
inline bool is_available() { return false; }
}  // namespace torch::mps

namespace torch::xpu {
inline bool is_available() { return false; }
inline size_t device_count() { return 0; }
}  // namespace torch::xpu

namespace torch::jit {

enum class FusionBehavior : uint8_t { STATIC, DYNAMIC };
using FusionStrategy = std::vector<std::pair<FusionBehavior, size_t>>;

}  // namespace torch::jit

namespace modelrun::libtorch {

struct ExecutorSwitches {
  std::atomic<bool> optimize{true};
  std::atomic<bool> profiling{true};
  std::atomic<bool> executor{true};
  std::atomic<bool> fuser{true};
  std::atomic<size_t> profiled_runs{1};
};

MODELRUN_API ExecutorSwitches& executor_switches();

}  // namespace modelrun::libtorch

namespace torch::jit {

inline void setGraphExecutorOptimize(bool on) { modelrun::libtorch::executor_switches().optimize = on; }
inline bool getGraphExecutorOptimize() { return modelrun::libtorch::executor_switches().optimize; }
inline void setTensorExprFuserEnabled(bool on) { modelrun::libtorch::executor_switches().fuser = on; }
inline bool tensorExprFuserEnabled() { return modelrun::libtorch::executor_switches().fuser; }
inline std::atomic<bool>& getProfilingMode() { return modelrun::libtorch::executor_switches().profiling; }
inline std::atomic<bool>& getExecutorMode() { return modelrun::libtorch::executor_switches().executor; }
inline std::atomic<size_t>& getNumProfiledRuns() { return modelrun::libtorch::executor_switches().profiled_runs; }
inline void overrideCanFuseOnCPU(bool /*on*/) {}
inline void overrideCanFuseOnGPU(bool /*on*/) {}
MODELRUN_API FusionStrategy getFusionStrategy();
/// Returns the previous one.
MODELRUN_API FusionStrategy setFusionStrategy(const FusionStrategy& strategy);

class GraphOptimizerEnabledGuard {
 public:
  GraphOptimizerEnabledGuard(bool on) : previous_(getGraphExecutorOptimize()) { setGraphExecutorOptimize(on); }
  GraphOptimizerEnabledGuard(const GraphOptimizerEnabledGuard&) = delete;
  GraphOptimizerEnabledGuard& operator=(const GraphOptimizerEnabledGuard&) = delete;
  ~GraphOptimizerEnabledGuard() { setGraphExecutorOptimize(previous_); }

 private:
  bool previous_;
};

}  // namespace torch::jit
