#pragma once

#include <modelrun/error.h>

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backends/gpu/driver.h"

/// Two GPUs that exist only in the tests. They run the real backend and the real kernels' bodies on the host, and are
/// stricter than hardware: the host cannot touch their memory, a write past a block is an error, and no work is done
/// until someone waits for it. While MODELRUN_SIMULATED_FAILURE is "capture" or "plan", every one of those fails.
/// With "heuristics" there are several plans for a problem, of which the second fails and the third is fastest, and
/// with "plans but the fastest" no other runs.
namespace modelrun::simulated {

inline void require(bool condition, const char* rule) {
  if (!condition) throw Error(std::string("the simulated GPU requires ") + rule);
}

/// One device's memory. Its addresses fault, and each stands for a real one. Thread-safe.
class Memory {
 public:
  static constexpr size_t kCapacity = size_t{1} << 30U;

  Memory();
  void* allocate(size_t bytes);
  void free(void* block);
  bool holds(const void* address) const;

  /// Lets one piece of work reach the blocks that it was given.
  class Access {
   public:
    explicit Access(Memory& memory) : memory_(memory) {}
    /// The real address for a device's, which must be in a block. Any other is returned as it is.
    void* operator()(const void* address);
    /// Translates every word of a plain struct that is a device's address.
    void translate(std::span<uintptr_t> words);
    /// Throws if the work wrote past the end of one of its blocks.
    void check_guards() const;

   private:
    /// Null unless the address is in a block.
    void* reach(const void* address);

    Memory& memory_;
    std::vector<const std::byte*> guards_;
  };

 private:
  std::byte* contents_;
  std::byte* addresses_;
  std::mutex mutex_;
  /// Offsets and sizes.
  std::map<size_t, size_t> blocks_;
  size_t next_offset_ = 0;
};

using Work = std::function<void(Memory::Access&)>;

Work kernel_work(size_t kernel, gpu::Grid grid, const void* parameters);
Work sort_work(const gpu::SortTask& task);

/// Plain loops in place of cuBLASLt and cuDNN, which know only the problem's description. To reach the backend's other
/// paths, they refuse dilated convolutions and fusions over three axes, their bfloat16 ReLU turns NaN into 0, and
/// their float32 ReLU after an addend turns infinity into the largest float.
std::shared_ptr<const gpu::Plan> plan(const gpu::Problem& problem);
Work plan_work(const gpu::Plan& plan, const gpu::Buffers& buffers);

}  // namespace modelrun::simulated
