#pragma once

#include <modelrun/api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace modelrun {

/// Host memory from the bounded cache that keeps steady-state calls away from the system allocator.
/// Blocks are 64-byte aligned and may be freed on any thread, with the size that was asked for.
MODELRUN_API void* cached_allocate(size_t bytes);
MODELRUN_API void cached_free(void* block, size_t bytes) noexcept;

template <class T>
struct CachedAllocator {
  using value_type = T;
  CachedAllocator() = default;
  template <class U>
  CachedAllocator(const CachedAllocator<U>& /*other*/) {}
  T* allocate(size_t count) { return static_cast<T*>(cached_allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { cached_free(static_cast<void*>(block), count * sizeof(T)); }
  bool operator==(const CachedAllocator&) const = default;
};

/// A std::vector for use during a call: cheap to make, and counted against the call's memory limit.
template <class T>
using CachedVector = std::vector<T, CachedAllocator<T>>;

/// Base of everything that a Value can point to. The count is atomic; the contents are not synchronised.
class MODELRUN_API RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;
  virtual ~RefCounted() = default;

  static void* operator new(size_t bytes) { return cached_allocate(bytes); }
  static void operator delete(void* block, size_t bytes) noexcept { cached_free(block, bytes); }

  void retain() const noexcept { count_.fetch_add(1, std::memory_order_relaxed); }
  void release() const noexcept {
    // A sole owner cannot race with anyone, which spares most temporaries a locked instruction.
    if (is_unique() || count_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }
  bool is_unique() const noexcept { return count_.load(std::memory_order_acquire) == 1; }

 private:
  void destroy() const noexcept;

  mutable std::atomic<uint64_t> count_{1};
};

/// An owning pointer to a RefCounted. May be null.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) noexcept : target_(other.target_) {
    if (target_) target_->retain();
  }
  Ref(Ref&& other) noexcept : target_(other.leak()) {}
  template <class Derived>
  Ref(Ref<Derived> other) noexcept
    requires std::is_convertible_v<Derived*, T*>
      : target_(other.leak()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(target_, other.target_);
    return *this;
  }
  ~Ref() {
    if (target_) target_->release();
  }

  /// Takes over the reference that the caller holds.
  static Ref adopt(T* target) noexcept {
    Ref ref;
    ref.target_ = target;
    return ref;
  }
  /// Adds a reference to an object that someone else keeps alive.
  static Ref share(T& target) noexcept {
    target.retain();
    return adopt(&target);
  }
  /// Hands the reference to the caller.
  T* leak() noexcept { return std::exchange(target_, nullptr); }

  T* get() const noexcept { return target_; }
  T* operator->() const noexcept { return target_; }
  T& operator*() const noexcept { return *target_; }
  explicit operator bool() const noexcept { return target_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  T* target_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

}  // namespace modelrun
