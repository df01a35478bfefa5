#pragma once

#include <functional>
#include <mutex>

namespace modelrun {

/// Makes a fork() on another thread wait while it lives, so that a child, in which only the forking thread goes on,
/// never finds the work half done. They nest. The work must be brief, and must not call the user's code.
///
/// The first initialisation of every static local in the shared library has one: see static_guards.cpp.
class ForkGuard {
 public:
  ForkGuard() noexcept { enter(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(); }

  static void enter() noexcept;
  static void leave() noexcept;
  /// Whether the calling thread has one.
  static bool is_held() noexcept;
};

/// A mutex that no thread holds in a forked child. It is for what several modules share: a module's own locks may be
/// held for a whole call, and are renewed in the child.
class ForkSafeMutex {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  std::mutex mutex_;
};

/// While it lives, `handler` runs in each forked child, before fork() returns there. It must not throw.
class ChildHandler {
 public:
  explicit ChildHandler(std::function<void()> handler);
  ChildHandler(const ChildHandler&) = delete;
  ChildHandler& operator=(const ChildHandler&) = delete;
  ~ChildHandler();

 private:
  std::function<void()> handler_;
};

}  // namespace modelrun
