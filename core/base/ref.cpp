#include <modelrun/ref.h>

namespace modelrun {
namespace {

constexpr int kMaxDepth = 64;

struct Destruction {
  int depth;
  /// Objects put off until the stack has unwound, linked through their counts, which nothing needs any more.
  const RefCounted* deferred;
};

constinit thread_local Destruction destruction{};

}  // namespace

// A model can nest lists as deeply as it likes, so destruction must not recurse without a bound.
void RefCounted::destroy() const noexcept {
  Destruction& state = destruction;
  if (state.depth == kMaxDepth) {
    count_.store(reinterpret_cast<uintptr_t>(std::exchange(state.deferred, this)), std::memory_order_relaxed);
    return;
  }
  ++state.depth;
  delete this;
  while (state.depth == 1 && state.deferred != nullptr) {
    const uintptr_t next = state.deferred->count_.load(std::memory_order_relaxed);
    delete std::exchange(state.deferred,
                         reinterpret_cast<const RefCounted*>(next));  // NOLINT(performance-no-int-to-ptr)
  }
  --state.depth;
}

}  // namespace modelrun
