#include <modelrun/tensor.h>

#include "core/check.h"

namespace modelrun {

bool Tensor::requires_grad() const { return static_cast<bool>(state_->autograd); }

const Tensor& Tensor::set_requires_grad(bool requires_grad) const {
  MODELRUN_CHECK(!requires_grad, "gradients are not available");
  return *this;
}

Tensor Tensor::grad() const { return {}; }

}  // namespace modelrun
