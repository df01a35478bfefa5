#pragma once

#include "core/autograd/graph.h"

/// Gradients of views, which follow from sizes and strides alone, and what in-place writes do to them.
namespace modelrun::autograd {

/// Where the tensor's gradient goes now, after any writes to its base.
Edge edge_of(const Tensor& tensor);

/// Makes `view`, a new tensor in the storage of `parent`, part of its history.
void attach_view(const Tensor& view, const Tensor& parent);

/// Says that `target` has become a view of what it was, `before`, as by squeeze_().
void attach_rebinding(const Tensor& target, const Tensor& before);

/// Throws if a recorded write to `target` would give wrong gradients.
void check_recordable_write(const Tensor& target);

/// Says that `target` has been overwritten with the value whose gradient goes to `edge`.
void attach_write(const Tensor& target, Edge edge);

}  // namespace modelrun::autograd
