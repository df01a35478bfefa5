#include <modelrun/storage.h>

#include "core/base/check.h"
#include "core/dispatch/dispatch.h"
#include "core/tensor/device_memory.h"
#include "core/value/frozen.h"

namespace modelrun {
namespace {

constinit std::atomic<uint64_t> watched_writes{0};

}  // namespace

Storage::Storage(size_t bytes, Device device)
    : data_(static_cast<std::byte*>(device.is_cpu() ? cached_allocate(bytes)
                                                    : device_memory(device).allocate(bytes, device))),
      size_(bytes),
      device_(device),
      borrowed_(false) {
  if (!device.is_cpu()) ++special_tensor_count;
}

Storage::Storage(void* data, size_t bytes, Device device, std::shared_ptr<const void> owner)
    : data_(static_cast<std::byte*>(data)), size_(bytes), device_(device), borrowed_(true), owner_(std::move(owner)) {
  if (!device.is_cpu()) ++special_tensor_count;
}

Storage::~Storage() {
  if (!device_.is_cpu()) --special_tensor_count;
  if (borrowed_) return;
  if (device_.is_cpu()) {
    cached_free(data_, size_);
  } else {
    device_memory(device_).free(data_, size_, device_);
  }
}

void Storage::begin_write() {
  MODELRUN_CHECK(write_refusal_ == nullptr, "cannot write to this tensor in place: {}", write_refusal_);
  if (is_watched()) FrozenSet::check_writable(*this);
  // Only a change matters, and a writer has the storage to itself, so this need not be one atomic step.
  version_.store(version() + 1, std::memory_order_relaxed);
  if (is_watched()) watched_writes.fetch_add(1, std::memory_order_release);
}

void Storage::expose() {
  if (is_exposed()) return;
  exposed_.store(true, std::memory_order_relaxed);
  // The version stays, since nothing is written yet: running calls and saved tensors are still good.
  if (is_watched()) watched_writes.fetch_add(1, std::memory_order_release);
}

uint64_t Storage::watched_write_count() { return watched_writes.load(std::memory_order_acquire); }

}  // namespace modelrun
