#pragma once

#include <memory>

#include "backends/backend.h"

namespace modelrun {

/// A device's work for one call, which can be done again with nothing asked of the host. It owns the memory that the
/// call used in passing. Whatever else the call read or wrote must still be at its address.
class Recording {
 public:
  virtual ~Recording() = default;

  virtual size_t bytes() const = 0;
  /// Puts the work on the thread's stream.
  virtual void replay() const = 0;
};

/// What the runtime needs of a device that queues its work. DeviceMemory::run_on_stream() gives a thread a stream.
class Streams {
 public:
  virtual size_t memory_bytes(Device device) const = 0;
  /// Records what `work` launches, without doing it. Null if `work` needs the host, in which case it was cut short.
  /// Throws after a failure that need not happen again. `work` may be run twice.
  virtual std::unique_ptr<Recording> capture(Device device, FunctionRef<void()> work) const = 0;
  /// How many of the calling thread's streams have ended in a kernel's failure.
  virtual uint64_t faults_met() const = 0;
  /// Finishes the thread's stream, if it has one, and hides it until resume() is given the result.
  virtual void* suspend() const = 0;
  virtual void resume(void* stream) const noexcept = 0;

 protected:
  ~Streams() = default;
};

/// While it lives, the thread's work on `device` does not join a stream that was open before.
class OwnStreamScope {
 public:
  explicit OwnStreamScope(Device device)
      : streams_(backend_for(device).streams()), hidden_(streams_ != nullptr ? streams_->suspend() : nullptr) {}
  OwnStreamScope(const OwnStreamScope&) = delete;
  OwnStreamScope& operator=(const OwnStreamScope&) = delete;
  ~OwnStreamScope() {
    if (streams_ != nullptr) streams_->resume(hidden_);
  }

 private:
  const Streams* streams_;
  void* hidden_;
};

}  // namespace modelrun
