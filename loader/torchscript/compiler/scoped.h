#pragma once

#include <utility>

#include "core/base/check.h"

/// State that recursive descent changes on the way down, and must put back also when an error passes through.
namespace modelrun::torchscript {

/// Gives `place` a value while it lives.
template <class T>
class Restore {
 public:
  Restore(T& place, std::type_identity_t<T> value) : place_(place), previous_(std::exchange(place, std::move(value))) {}
  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;
  ~Restore() { place_ = std::move(previous_); }

 private:
  T& place_;
  T previous_;
};

/// Counts one level of recursion while it lives, and throws past `limit`.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit) : deeper_(depth, depth + 1) {
    MODELRUN_CHECK(depth <= limit, "the code is nested over {} deep", limit);
  }

 private:
  Restore<int> deeper_;
};

}  // namespace modelrun::torchscript
