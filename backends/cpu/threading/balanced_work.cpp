#include "backends/cpu/threading/balanced_work.h"

#include <modelrun/ref.h>

#include <algorithm>

#include "backends/cpu/threading/parallel.h"

namespace modelrun::cpu {
namespace {

/// What is left of one thread's share, on a cache line of its own.
class alignas(64) Share {
 public:
  void reset(Range items) { left_.store({static_cast<uint32_t>(items.begin), static_cast<uint32_t>(items.end)}); }

  /// Empty once nothing is left. The owner leaves enough for others to find.
  Range take(bool is_owner, int64_t max_items) {
    Bounds left = left_.load(std::memory_order_relaxed);
    while (left.begin < left.end) {
      const auto count = static_cast<uint32_t>(std::clamp<int64_t>((left.end - left.begin) / 2, 1, max_items));
      const Bounds rest = is_owner ? Bounds{left.begin + count, left.end} : Bounds{left.begin, left.end - count};
      if (left_.compare_exchange_weak(left, rest, std::memory_order_relaxed)) {
        return is_owner ? Range{left.begin, rest.begin} : Range{rest.end, left.end};
      }
    }
    return {0, 0};
  }

 private:
  struct alignas(8) Bounds {
    uint32_t begin;
    uint32_t end;
  };

  std::atomic<Bounds> left_;
};

}  // namespace

void run_balanced(int owners, int64_t max_items, FunctionRef<Range(int)> share, FunctionRef<void(int, Range)> body) {
  // Every thread looking at every share would cost more on a large machine than the last few items do.
  constexpr int kMaxHelped = 3;
  CachedVector<Share> shares(owners);
  for (int owner = 0; owner < owners; ++owner) shares[owner].reset(share(owner));
  parallel_region(owners, [&](int thread, int threads) {
    const int visits = threads < owners ? owners : std::min(owners, 1 + kMaxHelped);
    for (int step = 0; step < visits; ++step) {
      const int owner = (thread + step) % owners;
      const auto next = [&] { return shares[owner].take(step == 0, max_items); };
      for (Range items = next(); items.size() > 0; items = next()) body(owner, items);
    }
  });
}

}  // namespace modelrun::cpu
