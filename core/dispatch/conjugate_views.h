#pragma once

#include <modelrun/operator.h>

/// PyTorch's conj() is a view with a flag. No kernel here knows such a flag, so the view has a storage of its own,
/// which the dispatcher keeps in step with its source around each operator.
namespace modelrun {

/// Makes `conjugate`, which is new and holds the conjugates of `source`, a view of it.
Tensor as_conjugate_view(Tensor conjugate, const Tensor& source);

inline bool is_conjugate_view(const Tensor& tensor) { return static_cast<bool>(tensor.storage()->origin()); }

/// A copy of a conjugate view as it is now, and any other tensor itself.
Tensor resolve_conjugate(const Tensor& tensor);

/// Brings the views among the arguments up to date with their sources. Any number of threads may do so at once.
void refresh_conjugate_views(Call call);

/// Passes on to the sources what `op` has just written into their views.
void write_back_conjugate_views(const Operator& op, Call call);

}  // namespace modelrun
