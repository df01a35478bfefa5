#pragma once

#include "backends/gpu/kernels/elements.h"

namespace modelrun::gpu {

inline constexpr int kWarpLanes = 32;

/// A block's shared memory.
template <class Kernel>
struct TeamMemory {
  typename Kernel::Shared of_kernel;
  /// For reduce(), by the type that it works in.
  float warp_floats[Kernel::kMaxLanes / kWarpLanes];
  double warp_doubles[Kernel::kMaxLanes / kWarpLanes];
};

/// One thread's view of the team that elements.h describes. `Thread` has the hardware's operations, or the simulated
/// GPU's: block(), lanes(), lane(), barrier(), and exchange(value, distance), which is a butterfly shuffle in a warp.
template <class Kernel, class Thread>
class BlockTeam {
 public:
  template <class T>
  struct Private {
    T value;
    MODELRUN_DEVICE T& operator[](int /*lane*/) { return value; }
  };

  MODELRUN_DEVICE BlockTeam(Thread thread, TeamMemory<Kernel>& memory) : thread_(thread), memory_(memory) {}

  MODELRUN_DEVICE int64_t index() const { return thread_.block(); }
  MODELRUN_DEVICE int size() const { return thread_.lanes(); }
  MODELRUN_DEVICE typename Kernel::Shared& shared() const { return memory_.of_kernel; }

  template <class Work>
  MODELRUN_DEVICE void each(const Work& work) const {
    work(thread_.lane());
    thread_.barrier();
  }

  template <class Work, class Combine>
  MODELRUN_DEVICE auto reduce(const Work& work, Combine combine) const {
    const int lane = thread_.lane();
    auto value = work(lane);
    auto* const of_warps = warp_results(value);
    MODELRUN_UNROLL
    for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
      value = combine(value, thread_.exchange(value, distance));
    }
    if (lane % kWarpLanes == 0) of_warps[lane / kWarpLanes] = value;
    thread_.barrier();
    value = of_warps[0];
    for (int warp = 1; warp < size() / kWarpLanes; ++warp) value = combine(value, of_warps[warp]);
    thread_.barrier();
    return value;
  }

 private:
  MODELRUN_DEVICE float* warp_results(float /*like*/) const { return memory_.warp_floats; }
  MODELRUN_DEVICE double* warp_results(double /*like*/) const { return memory_.warp_doubles; }

  Thread thread_;
  TeamMemory<Kernel>& memory_;
};

}  // namespace modelrun::gpu
