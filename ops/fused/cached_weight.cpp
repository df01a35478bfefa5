#include "ops/fused/cached_weight.h"

#include "core/dispatch/context.h"
#include "core/tensor/allocator.h"

namespace modelrun {

CachedWeight::CachedWeight(std::vector<Tensor> sources, const PackageFile* file, bool may_defer)
    : sources_(std::move(sources)), file_(file) {
  constexpr size_t kMinBytesToDefer = size_t{128} << 10U;
  for (const Tensor& source : sources_) charged_bytes_ += source.device().is_cpu() ? source.nbytes() : 0;
  // Views of one small weight could otherwise make copies without a bound.
  charge_memory(charged_bytes_);
  skips_next_ = may_defer && charged_bytes_ >= kMinBytesToDefer;
}

RefCounted* CachedWeight::keep(FunctionRef<Ref<RefCounted>()> pack) {
  const std::scoped_lock lock(packing_);
  if (owner_) return owner_.get();
  // The copy was charged to the method's preparation, and not to the call that happens to make it.
  refund_memory(std::exchange(charged_bytes_, 0));
  owner_ = pack();
  kept_.store(owner_.get(), std::memory_order_release);
  count_event(&Counters::weights_packed);
  for (const Tensor& source : sources_) {
    if (file_ != nullptr) file_->release_pages(*source.storage());
  }
  return owner_.get();
}

}  // namespace modelrun
