#pragma once

#include <modelrun/api.h>

namespace modelrun {

/// Whether operators on this thread record what backward() needs. True until it is changed.
MODELRUN_API bool is_grad_enabled();
MODELRUN_API void set_grad_enabled(bool enabled);

/// Sets the thread's grad mode while it lives.
class GradModeGuard {
 public:
  explicit GradModeGuard(bool enabled) : previous_(is_grad_enabled()) { set_grad_enabled(enabled); }
  GradModeGuard(const GradModeGuard&) = delete;
  GradModeGuard& operator=(const GradModeGuard&) = delete;
  ~GradModeGuard() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

/// As torch.no_grad().
class NoGradGuard : public GradModeGuard {
 public:
  NoGradGuard() : GradModeGuard(false) {}
};

}  // namespace modelrun
