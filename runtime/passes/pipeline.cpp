#include "core/context.h"
#include "runtime/passes/elementwise.h"
#include "runtime/passes/pass.h"

namespace modelrun {

void optimize(PassContext& context) {
  constexpr void (*kPasses[])(PassContext&) = {
      // Simplify.
      fold_constants,
      share_common_expressions,

      // Recognise operators from their parts.
      recognize_composites,

      // Fuse into convolutions.
      fuse_convolutions,

      // Fuse into matrix products.

      // Pack recurrent weights.
      cache_recurrent_weights,

      // Fuse what is left of the elementwise work.
      fuse_residual_norms,
      fuse_pointwise_chains,
  };
  for (const auto pass : kPasses) {
    pass(context);
    remove_dead_code(context);
    check_interrupt();
  }
}

}  // namespace modelrun
