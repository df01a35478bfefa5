#pragma once

#include <modelrun/grad_mode.h>
#include <modelrun/ir.h>
#include <modelrun/operator.h>

#include <chrono>

/// Where the rest of the runtime meets differentiation.
namespace modelrun::autograd {

/// Whether what is done with the tensor on this thread must be recorded.
inline bool is_recorded(const Tensor& tensor) { return tensor.state().autograd && is_grad_enabled(); }

/// Runs the operator and records it, if the thread's grad mode is on and some tensor in the process has a history.
/// Returns false, having done nothing, if the call needs no record.
bool run_recorded(const Operator& op, Call call);

/// Records that `view` is a view of `parent`, if the thread's grad mode is on.
void record_view(const Tensor& view, const Tensor& parent);

/// Whether any tensor in the process has a history, or a RecordingScope is open.
bool is_in_use();

/// Held around code that will start to require gradients, so that the views it makes before then are known as views.
class RecordingScope {
 public:
  RecordingScope();

 private:
  Ref<RefCounted> history_;
};

/// Held around C++ code whose operators are recorded one by one. That code may fill a new tensor through a view, so
/// views are noted even of tensors that have no history yet.
class CompositeScope {
 public:
  CompositeScope() { ++depth_; }
  CompositeScope(const CompositeScope&) = delete;
  CompositeScope& operator=(const CompositeScope&) = delete;
  ~CompositeScope() { --depth_; }

  static bool is_open() { return depth_ > 0; }

 private:
  static inline constinit thread_local int depth_ = 0;
};

/// Names the line of the model that this thread is running, for what is recorded meanwhile. It must outlive the scope.
class SourceScope {
 public:
  using Source = std::shared_ptr<const ir::Location>;

  explicit SourceScope(const Source& source) : previous_(std::exchange(current_, &source)) {}
  SourceScope(const SourceScope&) = delete;
  SourceScope& operator=(const SourceScope&) = delete;
  ~SourceScope() { current_ = previous_; }

  static Source current() { return current_ != nullptr ? *current_ : nullptr; }

 private:
  static inline constinit thread_local const Source* current_ = nullptr;
  const Source* previous_;
};

/// How long this thread has spent in steps of backward passes that it has reported to an observer.
std::chrono::nanoseconds observed_backward_time();

}  // namespace modelrun::autograd
