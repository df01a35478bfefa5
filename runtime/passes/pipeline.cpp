#include "core/dispatch/context.h"
#include "runtime/passes/linear_fusion.h"
#include "runtime/passes/pass.h"

namespace modelrun {

void optimize(PassContext& context) {
  constexpr void (*kPasses[])(PassContext&) = {
      // Simplify.
      fold_constants,
      share_common_expressions,
      arrange_quantized_weights,

      // Recognise operators from their parts.
      recognize_composites,

      // Fuse into convolutions.
      fuse_convolutions,
      keep_reshaped_images_channels_last,
      make_results_contiguous,

      // Fuse into matrix products.
      fuse_attention,
      fuse_linear_layers,
      group_sibling_layers,
      fold_stored_weights,

      // Pack recurrent weights.
      cache_recurrent_weights,

      // Fuse what is left of the elementwise work.
      fuse_residual_norms,
      fuse_pointwise_chains,
  };
  constexpr void (*kDifferentiablePasses[])(PassContext&) = {fold_constants, fuse_linear_layers, fold_stored_weights,
                                                             fuse_pointwise_chains};
  using Passes = std::span<void (*const)(PassContext&)>;
  for (const auto pass : context.is_differentiated ? Passes(kDifferentiablePasses) : Passes(kPasses)) {
    pass(context);
    remove_dead_code(context);
    check_interrupt();
  }
}

}  // namespace modelrun
