#pragma once

#include "backends/streams.h"
#include "runtime/vm/code.h"

namespace modelrun {

/// A call as a Recording, with arguments and results of its own. A replay copies the caller's arguments in and the
/// results out, so it never writes what a caller holds. One thread may use it at a time.
class CapturedCall {
 public:
  /// Does none of the work. Null if it needs the host, or returns what a copy could not stand for.
  static std::unique_ptr<CapturedCall> capture(Device device, const Code& code, std::span<const Value> arguments);

  /// The arguments must have the signature that the captured ones had.
  Value replay(std::span<const Value> arguments) const;
  /// The device's memory that it holds.
  size_t bytes() const { return bytes_; }

 private:
  TensorList inputs_;
  Value result_;
  std::unique_ptr<Recording> recording_;
  size_t bytes_ = 0;
};

}  // namespace modelrun
