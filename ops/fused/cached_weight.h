#pragma once

#include <modelrun/package.h>

#include <mutex>

#include "core/base/function_ref.h"

namespace modelrun {

/// Holds the form that a backend gives to the constant weights of a linear, convolution or recurrent layer.
/// Thread-safe, and takes no lock once that is there.
///
/// Filling fresh memory costs more than packing does. So large weights are kept only from their second use, and a
/// model that runs once never holds a second copy of itself.
class CachedWeight final : public RefCounted {
 public:
  /// Once the `sources` are packed, their pages of `file`, which may be null, need not stay resident.
  CachedWeight(std::vector<Tensor> sources, const PackageFile* file, bool may_defer);

  bool is_deferred() const { return skips_next_; }

  /// What `pack(is_reused)` returns, or returned before. Every use must pack in the same way.
  template <class Packed, class Pack>
  Ref<Packed> get(const Pack& pack) {
    RefCounted* packed = kept_.load(std::memory_order_acquire);
    if (packed == nullptr && skips_next_.exchange(false)) return pack(false);
    if (packed == nullptr) packed = keep([&]() -> Ref<RefCounted> { return pack(true); });
    return Ref<Packed>::share(static_cast<Packed&>(*packed));
  }

 private:
  RefCounted* keep(FunctionRef<Ref<RefCounted>()> pack);

  const std::vector<Tensor> sources_;
  const PackageFile* file_;
  size_t charged_bytes_ = 0;
  std::atomic<bool> skips_next_;
  std::mutex packing_;
  Ref<RefCounted> owner_;
  std::atomic<RefCounted*> kept_ = nullptr;
};

}  // namespace modelrun
