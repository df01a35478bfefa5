#pragma once

#include "runtime/passes/pass.h"

namespace modelrun {

/// Recognises attention that a model spelled out as products and a softmax. Lets any attention read repeated key and
/// value heads where they lie, and write its heads side by side when the model is about to merge them.
void fuse_attention(PassContext& context);

}  // namespace modelrun
