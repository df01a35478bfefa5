#pragma once

#include <modelrun/device.h>
#include <modelrun/ref.h>

#include <memory>

namespace modelrun {

/// A run of bytes on one device, shared by all the tensors that view it.
class MODELRUN_API Storage final : public RefCounted {
 public:
  /// Uninitialised memory, 64-byte aligned.
  Storage(size_t bytes, Device device);
  /// Someone else's memory, which `owner` keeps alive. With no owner, it must outlive every tensor that views it.
  Storage(void* data, size_t bytes, Device device, std::shared_ptr<const void> owner);
  ~Storage() override;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  Device device() const { return device_; }
  bool is_borrowed() const { return borrowed_; }

  /// Counts the writes, so that whatever was derived from the contents can tell that it is stale.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// Call before changing the contents. Throws if writes are refused.
  void begin_write();
  /// Makes every later begin_write() throw with `reason`, a string literal.
  void refuse_writes(const char* reason) { write_refusal_ = reason; }
  bool refuses_writes() const { return write_refusal_ != nullptr; }

  /// Says that something is cached from the contents. Writes then also advance watched_write_count().
  void watch() { watched_.store(true, std::memory_order_relaxed); }
  bool is_watched() const { return watched_.load(std::memory_order_relaxed); }
  /// Writes to any watched storage in the process. While it stands still, no cache needs to look at versions.
  static uint64_t watched_write_count();

  /// Says that someone keeps a pointer to the contents, and may write through it without begin_write().
  /// From then on, nothing is cached from them.
  void expose();
  bool is_exposed() const { return exposed_.load(std::memory_order_relaxed); }

  /// What the contents stand for, if this is the storage of a view that conj() made. Null otherwise.
  const Ref<RefCounted>& origin() const { return origin_; }
  void set_origin(Ref<RefCounted> origin) { origin_ = std::move(origin); }

 private:
  std::byte* data_;
  size_t size_;
  Device device_;
  bool borrowed_;
  std::atomic<bool> watched_{false};
  std::atomic<bool> exposed_{false};
  std::atomic<uint64_t> version_{0};
  const char* write_refusal_ = nullptr;
  std::shared_ptr<const void> owner_;
  Ref<RefCounted> origin_;
};

}  // namespace modelrun
