#pragma once

#include <modelrun/ref.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>

// nanobind's own guards abort the process when a daemon thread asks for the GIL while Python is exiting.
namespace modelrun::python {

/// Python ends such a thread by unwinding its stack, which no destructor may let pass. It sleeps instead.
template <class Take>
auto take_gil_or_sleep(Take take) noexcept {
  try {
    return take();
  } catch (...) {
    for (;;) pause();
  }
}

/// Holds the GIL while it lives, on any thread.
class GilHeld {
 public:
  GilHeld() : state_(take_gil_or_sleep(&PyGILState_Ensure)) {}
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    take_gil_or_sleep([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// Runs `work` without the GIL. Anything that may wait for a module's lock must, as its holder may want the GIL.
template <class Work>
auto without_gil(Work&& work) {
  const GilReleased released;
  return work();
}

/// A Storage's owner that calls `release(resource)` with the GIL, from whichever thread lets go of it last.
template <class T>
std::shared_ptr<const void> make_owner(T* resource, void (*release)(T*)) {
  const auto deleter = [release](T* held) {
    if (Py_IsInitialized() == 0) return;
    const GilHeld gil;
    release(held);
  };
  return std::shared_ptr<T>(resource, deleter, CachedAllocator<char>());
}

}  // namespace modelrun::python
