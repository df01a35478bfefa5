// Runs the kernels' bodies. Teams and indices go backwards, and lanes change direction at each barrier, so that a body
// which depends on their order gives a wrong answer.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/gpu/kernels/all.h"
#include "tests/gpu/simulated/simulated.h"

namespace modelrun::simulated {
namespace {

template <class Kernel>
class Team {
 public:
  template <class T>
  using Private = std::array<T, Kernel::kMaxLanes>;

  Team(int64_t index, int size) : index_(index), size_(size), is_backwards_(index % 2 == 0) {
    std::memset(static_cast<void*>(&shared_), 0xff, sizeof(shared_));
  }

  int64_t index() const { return index_; }
  int size() const { return size_; }
  Kernel::Shared& shared() { return shared_; }

  template <class Body>
  void each(const Body& body) {
    is_backwards_ = !is_backwards_;
    for (int turn = 0; turn < size_; ++turn) body(is_backwards_ ? size_ - 1 - turn : turn);
  }

  template <class Body, class Combine>
  auto reduce(const Body& body, Combine combine) {
    Private<decltype(body(0))> values;
    each([&](int lane) { values[lane] = body(lane); });
    for (int step = 1; step < size_; step *= 2) {
      for (int lane = 0; lane + step < size_; lane += 2 * step)
        values[lane] = combine(values[lane], values[lane + step]);
    }
    return values[0];
  }

 private:
  int64_t index_;
  int size_;
  bool is_backwards_;
  Kernel::Shared shared_;
};

template <class Kernel>
void run(const Kernel& kernel, gpu::Grid grid) {
  if constexpr (gpu::TeamKernel<Kernel>) {
    static_assert(sizeof(typename Kernel::Shared) <= 47 * 1024, "a block has 48 KiB, of which reduce() takes some");
    require(grid.threads > 0 && grid.threads % 32 == 0 && grid.threads <= Kernel::kMaxLanes, "whole warps");
    for (int64_t index = grid.blocks; index-- > 0;) {
      Team<Kernel> team(index, grid.threads);
      kernel.run(team);
    }
  } else {
    require(grid.threads == gpu::kBlockThreads && grid.blocks * grid.threads >= kernel.count,
            "a thread for each index");
    for (int64_t index = kernel.count; index-- > 0;) kernel(index);
  }
}

template <class Kernel>
Work work_of(gpu::Grid grid, const void* parameters) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096, "CUDA copies at most 4 KiB");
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

template <class T>
void scan_rows(T* values, const gpu::ScanTask& task) {
  for (int64_t index = 0; index < task.count; ++index) {
    if (index % task.row_length == 0) continue;
    values[index] = task.multiplies ? values[index - 1] * values[index] : values[index - 1] + values[index];
  }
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

Work scan_work(const gpu::ScanTask& task) {
  return [task](Memory::Access& access) {
    if (task.dtype == DType::Int64) return scan_rows(static_cast<int64_t*>(access(task.values)), task);
    scan_rows(static_cast<double*>(access(task.values)), task);
  };
}

}  // namespace modelrun::simulated
