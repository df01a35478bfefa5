#pragma once

#include <modelrun/module.h>

namespace modelrun {

/// What the kernels of one call may ask about it. It lives on the calling thread; outside a call it has the defaults.
struct Context {
  /// At least 1 inside a call. 0 leaves the choice to the backend.
  int threads = 0;
  /// Where tensors are made when the program names no device.
  Device device;
  /// Set when Module::to() has converted the module. Heavy operators then reconcile mixed float operands.
  std::optional<DType> converted_dtype;
  /// The float dtype of the package's weights, which its programs may have baked in.
  DType package_dtype = DType::Float32;
  Precision precision = Precision::Highest;
  /// Null outside a call.
  const CallOptions* options = nullptr;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  /// Nested function calls in progress.
  int call_depth = 0;
  /// What note_kernel() last said.
  std::string_view kernel;
  double flops = 0;

  /// The dtype of floats for which the program names none: float64 in a float64 module, and otherwise float32.
  DType default_dtype() const { return converted_dtype == DType::Float64 ? DType::Float64 : DType::Float32; }
};

Context& current_context();

/// Makes `context` the thread's current one while it lives.
class ContextScope {
 public:
  explicit ContextScope(const Context& context) : previous_(std::exchange(current_context(), context)) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { current_context() = previous_; }

 private:
  Context previous_;
};

/// Throws if the call is past its deadline or has been cancelled. For loops that can run long.
void check_interrupt();

/// Tells the profiler which implementation is running. `name` must outlive the operator's call.
inline void note_kernel(std::string_view name, double flops = 0) {
  Context& context = current_context();
  context.kernel = name;
  context.flops += flops;
}

/// Sends a model's print() to its handler.
void print_line(std::string_view text);

/// Adds one to a running total: count_event(&Counters::kernels_created).
void count_event(uint64_t Counters::* counter);

}  // namespace modelrun
