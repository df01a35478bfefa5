#include "runtime/passes/fusion.h"

namespace modelrun {
namespace {

void expand_int8_linear(Rewriter& rewriter, const ir::Node* node) {
  const Tensor scales = constant_tensor(node->inputs[2]);
  if (!scales.defined()) return;
  const ir::Node* weight = rewriter.call_before(node, "modelrun::dequantize",
                                                {node->inputs[1], node->inputs[2], rewriter.constant("int8"),
                                                 rewriter.constant(scales.dtype()), rewriter.constant(false)});
  const ir::Node* product =
      rewriter.call_before(node, "aten::linear", {node->inputs[0], weight->outputs[0], node->inputs[3]});
  rewriter.replace(node->outputs[0], product->outputs[0]);
}

void look_up_before_dequantizing(Rewriter& rewriter, const ir::Node* node, const Aliases& aliases) {
  const std::optional<WeightOperand> table = match_weight(node->inputs[0], aliases);
  if (!table || !table->weight.format.is_quantized() || table->is_transposed || table->weight.dim() != 2 ||
      table->weight.scales.size(0) != table->weight.size(0)) {
    return;
  }
  std::vector<ir::Variable*> inputs = table->nodes.front()->inputs;
  for (const size_t part : {0, 1}) {
    inputs[part] = rewriter.call_before(node, "aten::embedding", {inputs[part], node->inputs[1]})->outputs[0];
  }
  inputs.back() = rewriter.constant(false);
  rewriter.replace(node->outputs[0], rewriter.call_before(node, "modelrun::dequantize", inputs)->outputs[0]);
}

}  // namespace

void arrange_quantized_weights(PassContext& context) {
  std::vector<const ir::Node*> layers;
  for_each_node(context.graph.body(), [&](const ir::Node* node) {
    const bool looks_up = is_op(node, "aten::embedding") && is_op(node->inputs[0]->producer, "modelrun::dequantize");
    if (looks_up || is_op(node, "modelrun::int8_linear")) layers.push_back(node);
  });
  if (layers.empty()) return;
  const Aliases aliases(context.graph);
  Rewriter rewriter(context.graph);
  for (const ir::Node* node : layers) {
    if (is_op(node, "aten::embedding")) {
      look_up_before_dequantizing(rewriter, node, aliases);
    } else {
      expand_int8_linear(rewriter, node);
    }
  }
  rewriter.commit();
}

}  // namespace modelrun
