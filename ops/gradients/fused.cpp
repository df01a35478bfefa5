// The gradient of a packed linear layer. Under differentiation the passes give it no activation and no residual.

#include <modelrun/grad_mode.h>

#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "ops/fused/packed_linear.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

void packed_linear(Backward& b) {
  const LinearLayer& layer = b[1].to_opaque<LinearLayer>();
  MODELRUN_CHECK(layer.transposed, "this layer was not prepared for gradients");
  const Tensor& gradient = b.grad();
  const bool is_packed = !is_grad_enabled() && gradient.numel() > 0 && is_like(gradient, layer.weight);
  b.set(0, is_packed ? op<"modelrun::packed_linear">(gradient, Value::opaque(layer.transposed), Value(), Value())
                     : matmul(gradient, layer.weight.values.to(gradient.dtype())));
}

}  // namespace

MODELRUN_GRADIENTS() { define({"modelrun::packed_linear."}, kSavesNothing, packed_linear); }

}  // namespace modelrun::autograd
