// Runs the kernels' bodies. Blocks and indices go backwards, and the threads of a block are fibers that take turns in
// shuffled orders, so that a body which depends on their order, or lacks a barrier, gives a wrong answer.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/gpu/kernels/all.h"
#include "tests/gpu/simulated/fibers.h"
#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

template <class Kernel>
void run(const Kernel& kernel, gpu::Grid grid) {
  if constexpr (gpu::TeamKernel<Kernel>) {
    static_assert(sizeof(gpu::TeamMemory<Kernel>) <= 48 * 1024, "a block has 48 KiB");
    require(grid.threads <= Kernel::kMaxLanes, "no more lanes than the kernel was written for");
    gpu::TeamMemory<Kernel> memory;
    for (int64_t block = grid.blocks; block-- > 0;) {
      std::memset(static_cast<void*>(&memory), 0xff, sizeof(memory));
      run_block(block, grid.threads, [&](FiberThread thread) {
        gpu::BlockTeam<Kernel, FiberThread> team(thread, memory);
        kernel.run(team);
      });
    }
  } else {
    require(grid.threads == gpu::kBlockThreads && grid.blocks * grid.threads >= kernel.count,
            "a thread for each index");
    for (int64_t index = kernel.count; index-- > 0;) kernel(index);
  }
}

template <class Kernel>
Work work_of(gpu::Grid grid, const void* parameters) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 32764, "CUDA copies no more");
  std::array<uintptr_t, sizeof(Kernel) / sizeof(uintptr_t)> words{};
  std::memcpy(words.data(), parameters, sizeof(Kernel));
  return [grid, words](Memory::Access& access) {
    auto translated = words;
    access.translate(translated);
    run(std::bit_cast<Kernel>(translated), grid);
  };
}

template <class... Kernels>
Work work_at(size_t place, gpu::Grid grid, const void* parameters, gpu::KernelList<Kernels...> /*list*/) {
  return std::array{&work_of<Kernels>...}.at(place)(grid, parameters);
}

}  // namespace

Work kernel_work(size_t kernel, gpu::Grid grid, const void* parameters) {
  return work_at(kernel, grid, parameters, gpu::AllKernels());
}

Work sort_work(const gpu::SortTask& task) {
  require(task.key_bits > 0 && task.key_bits <= 64, "from 1 to 64 bits in a key");
  return [task](Memory::Access& access) {
    const auto* keys = static_cast<const uint64_t*>(access(task.keys[0]));
    const auto* values = static_cast<const int64_t*>(access(task.values[0]));
    auto* sorted_keys = static_cast<uint64_t*>(access(task.keys[1]));
    auto* sorted_values = static_cast<int64_t*>(access(task.values[1]));
    std::vector<int64_t> order(task.count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t index) { return keys[index] << (64 - task.key_bits); });
    for (int64_t place = 0; place < task.count; ++place) {
      sorted_keys[place] = keys[order[place]];
      sorted_values[place] = values[order[place]];
    }
  };
}

}  // namespace modelrun::simulated
