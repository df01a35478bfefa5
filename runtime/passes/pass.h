#pragma once

#include <modelrun/package.h>

namespace modelrun {

class Aliases;

/// One method on its way to being specialised for a module's present weights, device and dtype.
///
/// The graph is linked (see linker.h) and inlined, and whatever no method writes is a prim::Constant that holds the
/// value itself, so a constant tensor is a weight that a pass may read, fold and pack. Passes run under the call's
/// Context. They leave the nodes that they make unused to remove_dead_code().
struct PassContext {
  ir::Graph& graph;
  /// Null for a package that was built in memory.
  const PackageFile* file = nullptr;
  /// What passes derived from weights, shared by all methods of the module and its clones, under keys that the
  /// passes choose. Methods are specialised one at a time. Null when a graph stands alone.
  std::map<std::string, Value>* shared = nullptr;
  /// Whether the code will be differentiated, with respect to anything but the weights. Then every operator that a pass
  /// emits needs a gradient, and each tensor keeps its identity and the grad mode that it was made in.
  bool is_differentiated = false;
};

/// Runs the fixed list of passes in pipeline.cpp.
void optimize(PassContext& context);

/// Computes what depends only on constants, takes the known side of branches, and drops operators that do nothing.
/// It leaves quantized weights for the layers that read them.
void fold_constants(PassContext& context);
/// Has every layer read a quantized weight through modelrun::dequantize, and an embedding dequantize only its own rows.
void arrange_quantized_weights(PassContext& context);
/// Turns the quantized weights that no layer took into floats.
void fold_stored_weights(PassContext& context);
/// Lets one node serve for all that compute the same value.
void share_common_expressions(PassContext& context);
/// Packs constant convolution weights, absorbs what surrounds each convolution, and makes results channels-last.
void fuse_convolutions(PassContext& context);
/// Lets the copy that a reshape makes of a fused convolution's result stay channels-last.
void keep_reshaped_images_channels_last(PassContext& context);
/// Makes contiguous each result whose strides may come from a fused convolution.
void make_results_contiguous(PassContext& context);
/// By id, the variables whose strides may differ from PyTorch's, which that pass hides. Empty if none may.
std::vector<bool> reordered_variables(const ir::Graph& graph, const Aliases& aliases);
/// Lets recurrent operators whose weights are constants pack them once.
void cache_recurrent_weights(PassContext& context);
/// Recognises attention that a model spelled out as products and a softmax. Lets any attention read repeated key and
/// value heads where they lie, and write its heads side by side when the model is about to merge them.
void fuse_attention(PassContext& context);
/// Replaces GELU, SiLU, RMS normalisation and rotary embedding, written out from their parts, by one operator each.
void recognize_composites(PassContext& context);
/// Lets layer and RMS normalisation add the residual before them while each row is in the cache.
void fuse_residual_norms(PassContext& context);
/// Gathers pointwise operators that feed only each other into one modelrun::pointwise_chain.
void fuse_pointwise_chains(PassContext& context);
void remove_dead_code(PassContext& context);

}  // namespace modelrun
