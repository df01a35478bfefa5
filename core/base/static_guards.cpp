// A child that is forked while another thread initialises a static local would wait for that thread for ever. The
// shared library is linked with --wrap, which sends the compiler's calls around each such initialisation here.

#include <cstdint>

#include "core/base/fork.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" {

// Weak, for programs that link the layers themselves, and so never come here.
[[gnu::weak]] int __real___cxa_guard_acquire(int64_t* guard);
[[gnu::weak]] void __real___cxa_guard_release(int64_t* guard);
[[gnu::weak]] void __real___cxa_guard_abort(int64_t* guard);

/// Returns 0 if another thread has done the work meanwhile, and then neither of the others is called.
int __wrap___cxa_guard_acquire(int64_t* guard) {
  modelrun::ForkGuard::enter();
  const int must_initialize = __real___cxa_guard_acquire(guard);
  if (must_initialize == 0) modelrun::ForkGuard::leave();
  return must_initialize;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  modelrun::ForkGuard::leave();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  modelrun::ForkGuard::leave();
}
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
