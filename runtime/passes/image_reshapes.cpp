// A reshape that copies, as in a shuffle of channels or pixels, would turn a convolution's channels-last result
// channels-first, and the next convolution would turn it back.

#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "runtime/analysis/stride_observers.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

/// reshape(), whose copy is channels-last if it merges dimensions into images and the innermost is among their
/// channels.
Tensor reshape_images(const Tensor& self, const Shape& requested) {
  const Shape sizes = infer_sizes(requested, self.numel());
  if (sizes.size() != 4 || self.dim() <= 4 || view_strides(self, sizes)) return self.reshape(sizes);
  Tensor images = empty_strided(sizes, channels_last_strides(sizes), self.dtype(), self.device());
  const std::optional<Shape> parts = view_strides(images, self.sizes());
  for (int64_t dim = 0; parts && dim < self.dim(); ++dim) {
    if (self.size(dim) == 1 || self.stride(dim) != 1 || (*parts)[dim] >= sizes[1]) continue;
    images.as_strided(self.sizes(), *parts).copy_(self);
    return images;
  }
  return self.reshape(sizes);
}

}  // namespace

void keep_reshaped_images_channels_last(PassContext& context) {
  const Aliases aliases(context.graph);
  const std::vector<bool> is_reordered = reordered_variables(context.graph, aliases);
  if (is_reordered.empty()) return;
  const StrideObservers observers(context.graph, aliases);
  const Uses uses(context.graph);
  Rewriter rewriter(context.graph);
  for_each_node(context.graph.body(), [&](const ir::Node* node) {
    if (!is_op(node, "aten::view") && !is_op(node, "aten::reshape") && !is_op(node, "aten::_unsafe_view")) return;
    const ir::Node* copy = node->inputs[0]->producer;
    const bool absorbs =
        (is_op(copy, "aten::contiguous") || is_op(copy, "aten::clone")) && uses.only_user(node->inputs[0]) == node;
    const ir::Node* first = absorbs ? copy : node;
    ir::Variable* source = first->inputs[0];
    const ir::Variable* result = node->outputs[0];
    const bool is_turned = produced_by(source, "aten::transpose.int") || produced_by(source, "aten::permute");
    // Whether the result is a view or a copy must not show.
    if (!is_turned || !is_reordered[source->id] || observers.is_observed(result) || aliases.escapes(result) ||
        aliases.is_written_after(result, first) || aliases.is_written_after(source, first)) {
      return;
    }
    rewriter.replace(result,
                     rewriter.call_before(node, "modelrun::reshape_images", {source, node->inputs[1]})->outputs[0]);
  });
  rewriter.commit();
}

MODELRUN_BUILTIN_OPERATORS() {
  register_op("modelrun::reshape_images(Tensor(a) self, SymInt[] size) -> Tensor(a)", reshape_images, kAnyDevice);
}

}  // namespace modelrun
