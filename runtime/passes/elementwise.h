#pragma once

#include "runtime/passes/pass.h"

namespace modelrun {

/// Replaces GELU, SiLU, RMS normalisation and rotary embedding, written out from their parts, by one operator each.
void recognize_composites(PassContext& context);
/// Lets layer and RMS normalisation add the residual before them while each row is in the cache.
void fuse_residual_norms(PassContext& context);
/// Gathers pointwise operators that feed only each other into one modelrun::pointwise_chain.
void fuse_pointwise_chains(PassContext& context);

}  // namespace modelrun
