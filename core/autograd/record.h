#pragma once

#include <modelrun/grad_mode.h>
#include <modelrun/operator.h>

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

}  // namespace modelrun::autograd
