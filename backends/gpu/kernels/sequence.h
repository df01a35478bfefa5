#pragma once

#include "backends/gpu/kernels/index.h"
#include "backends/gpu/kernels/map.h"

namespace modelrun::gpu {

/// Small kernels that one block runs one after another. A launch costs more than any of them does.
struct Sequence {
  static constexpr int kMaxLanes = 256;
  /// Each adds over a kilobyte to what a launch copies.
  static constexpr int kMaxParts = 6;
  /// Of one part.
  static constexpr int64_t kMaxCount = 4 * kMaxLanes;
  struct Shared {};

  enum class Kind : uint8_t { FloatMap, IntegerMap, Transfer, Progression };
  union Part {
    constexpr Part() : integer_map() {}

    Map<float> float_map;
    Map<int64_t> integer_map;
    Transfer transfer;
    Progression<int64_t> progression;
  };

  int part_count = 0;
  Kind kinds[kMaxParts] = {};
  Part parts[kMaxParts];

  template <class Team>
  MODELRUN_DEVICE void run(Team& team) const {
    MODELRUN_NO_UNROLL
    for (int number = 0; number < part_count; ++number) {
      const Kind kind = kinds[number];
      const Part& part = parts[number];
      team.each([&](int lane) {
        if (kind == Kind::FloatMap) run_share(part.float_map, lane, team.size());
        if (kind == Kind::IntegerMap) run_share(part.integer_map, lane, team.size());
        if (kind == Kind::Transfer) run_share(part.transfer, lane, team.size());
        if (kind == Kind::Progression) run_share(part.progression, lane, team.size());
      });
    }
  }

  template <class Kernel>
  static MODELRUN_DEVICE void run_share(const Kernel& kernel, int lane, int lanes) {
    MODELRUN_NO_UNROLL
    for (int index = lane; index < kernel.count; index += lanes) kernel(index);
  }
};

}  // namespace modelrun::gpu
