#pragma once

#include "backends/gpu/stream.h"
#include "runtime/vm/code.h"

namespace modelrun {

/// A call as a CUDA graph, with arguments and results of its own. A replay copies the caller's arguments in and the
/// results out, so it never writes what a caller holds. One thread may use it at a time.
class CapturedCall {
 public:
  /// Does none of the work. Null if it needs the host, or returns what a copy could not stand for.
  static std::unique_ptr<CapturedCall> capture(gpu::Stream& stream, const Code& code, std::span<const Value> arguments);

  /// The arguments must have the signature that the captured ones had.
  Value replay(gpu::Stream& stream, std::span<const Value> arguments) const;
  /// The GPU memory that it holds.
  size_t bytes() const { return bytes_; }

 private:
  TensorList inputs_;
  Value result_;
  std::unique_ptr<gpu::Recording> recording_;
  size_t bytes_ = 0;
};

}  // namespace modelrun
