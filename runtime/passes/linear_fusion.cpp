#include "runtime/passes/linear_fusion.h"

#include "backends/backend.h"
#include "core/dispatch/builtin.h"
#include "ops/fused/packed_linear.h"
#include "ops/linalg/matmul.h"
#include "runtime/analysis/stride_observers.h"
#include "runtime/passes/fusion.h"

namespace modelrun {
namespace {

/// Takes `variable` as the layer's bias, if it is a constant that can be one.
bool set_bias(LinearLayer& layer, const ir::Variable* variable) {
  const Tensor bias = constant_tensor(variable);
  const bool fits = bias.defined() && bias.sizes() == Shape({layer.weight.size(0)}) &&
                    bias.dtype() == layer.weight.dtype() && bias.device() == layer.weight.device();
  if (fits) layer.epilogue.bias = bias.contiguous();
  return fits;
}

/// Null unless the node multiplies by a constant matrix that the backends can pack. Sets the nodes that give that.
Ref<LinearLayer> match_product(const ir::Node& node, const Aliases& aliases,
                               std::vector<const ir::Node*>& weight_nodes) {
  const bool is_linear = is_op(&node, "aten::linear");
  const bool is_addmm = is_op(&node, "aten::addmm") && is_constant(node.inputs[3], 1) && is_constant(node.inputs[4], 1);
  if (!is_linear && !is_addmm && !is_op(&node, "aten::mm") && !is_op(&node, "aten::matmul")) return {};
  std::optional<WeightOperand> operand = match_weight(node.inputs[is_addmm ? 2 : 1], aliases);
  if (!operand || operand->weight.dim() != 2 || operand->weight.numel() == 0 ||
      !sums_in_float32(operand->weight.dtype())) {
    return {};
  }

  auto layer = make_ref<LinearLayer>();
  layer->weight = operand->weight;
  if (operand->is_transposed == is_linear) {
    if (operand->weight.format.is_quantized()) return {};
    layer->weight = StoredWeight::of(operand->weight.values.transpose(0, 1));
    layer->weight.rounding = operand->weight.rounding;
  }
  layer->needs_matrix = !is_linear && !is_op(&node, "aten::matmul");
  weight_nodes = std::move(operand->nodes);

  const ir::Variable* bias = is_addmm ? node.inputs[0] : (is_linear ? node.inputs.back() : nullptr);
  return bias == nullptr || is_constant(bias, Value()) || set_bias(*layer, bias) ? layer : Ref<LinearLayer>();
}

/// Takes a bias that the product lacked, a view, a residual and an activation. Returns the view's sizes, or null.
ir::Variable* extend(ChainMatcher& chain, LinearLayer& layer) {
  const ir::Variable* addend = chain.addend_of(chain.next());
  if (addend != nullptr && !layer.epilogue.bias.defined() && set_bias(layer, addend)) chain.take(*chain.next());
  const auto any_sum = [](const ir::Node& /*sum*/) { return true; };
  chain.take_epilogue(layer.epilogue, any_sum);
  // A layer that flattens its input, as GPT-2's do, views the product before anything else can be fused.
  const ir::Node* view = chain.next();
  const bool views = is_op(view, "aten::view") || is_op(view, "aten::reshape") || is_op(view, "aten::_unsafe_view");
  if (!views || !layer.needs_matrix || chain.residual() != nullptr) return nullptr;
  chain.take(*view, view->inputs[1]);
  chain.take_epilogue(layer.epilogue, any_sum);
  return view->inputs[1];
}

Ref<LinearLayer> transposed_layer(PassContext& context, const LinearLayer& layer) {
  auto transposed = make_ref<LinearLayer>();
  transposed->weight = StoredWeight::of(layer.weight.values.transpose(0, 1));
  transposed->cache = cached_weight(context, "linear", transposed->weight);
  return transposed;
}

bool is_plain_layer(const ir::Node* node) {
  return is_op(node, "modelrun::packed_linear") && is_constant(node->inputs[2], Value()) &&
         is_constant(node->inputs[3], Value());
}

LinearLayer& layer_of(const ir::Node* node) { return ir::constant_value(*node->inputs[1])->to_opaque<LinearLayer>(); }

/// Lets siblings run as one layer where the backend gains by that, if the program cannot tell that their results are
/// slices of one tensor.
void allow_joining(PassContext& context, const Aliases& aliases, const StrideObservers& observers,
                   std::span<const ir::Node* const> group) {
  LinearLayer& first = layer_of(group[0]);
  ValueList weights;
  TensorList biases;
  for (const ir::Node* node : group) {
    const LinearLayer& layer = layer_of(node);
    const ir::Variable* output = node->outputs[0];
    if (layer.weight.format.is_quantized() || layer.epilogue.activation ||
        layer.weight.dtype() != first.weight.dtype() || layer.weight.device() != first.weight.device() ||
        observers.is_observed(output) || aliases.escapes(output)) {
      return;
    }
    weights.emplace_back(layer.weight.values);
    const Tensor& bias = layer.epilogue.bias;
    biases.push_back(bias.defined() ? bias
                                    : zeros({layer.weight.size(0)}, layer.weight.dtype(), layer.weight.device()));
  }
  first.joined_cache = cached_weight(context, "joined linear", weights, false);
  if (std::ranges::any_of(group, [](const ir::Node* node) { return layer_of(node).epilogue.bias.defined(); }))
    first.joined_bias = op<"aten::cat">(biases);
}

}  // namespace

void fuse_linear_layers(PassContext& context) {
  const Uses uses(context.graph);
  const Aliases aliases(context.graph);
  const std::vector<bool> is_reordered = reordered_variables(context.graph, aliases);
  Rewriter rewriter(context.graph);
  const auto or_none = [&](ir::Variable* variable) {
    return variable != nullptr ? variable : rewriter.constant(Value());
  };
  for_each_node(context.graph.body(), [&](const ir::Node* node) {
    std::vector<const ir::Node*> weight_nodes;
    const Ref<LinearLayer> layer = match_product(*node, aliases, weight_nodes);
    if (!layer || (context.is_differentiated && layer->weight.format.is_quantized())) return;
    ChainMatcher chain(uses, aliases, rewriter, *node, node->inputs[is_op(node, "aten::addmm") ? 1 : 0],
                       std::move(weight_nodes));
    ir::Variable* sizes = context.is_differentiated ? nullptr : extend(chain, *layer);
    if (context.is_differentiated) layer->transposed = transposed_layer(context, *layer);
    layer->takes_any_residual = !is_reordered.empty() && is_reordered[chain.result()->id];
    layer->cache = cached_weight(context, "linear", layer->weight);
    if (!layer->cache->is_deferred()) layer->packed();

    const std::vector<ir::Variable*> arguments{chain.input(), rewriter.constant(Value::opaque(layer)), or_none(sizes),
                                               or_none(chain.residual())};
    chain.record(*layer, arguments);
    ir::Node* fused = rewriter.call_before(chain.nodes().back(), "modelrun::packed_linear", arguments);
    fused->location = node->location;
    rewriter.replace(chain.result(), fused->outputs[0]);
    for (const ir::Node* absorbed : chain.nodes()) rewriter.remove(absorbed);
  });
  rewriter.commit();
}

void group_sibling_layers(PassContext& context) {
  const Uses uses(context.graph);
  const Aliases aliases(context.graph);
  Rewriter rewriter(context.graph);

  std::vector<std::vector<const ir::Node*>> groups;
  std::map<std::pair<const ir::Block*, const ir::Variable*>, size_t> open_groups;
  for_each_node(context.graph.body(), [&](const ir::Node* node) {
    if (!is_plain_layer(node)) return;
    const ir::Variable* input = node->inputs[0];
    size_t& index = open_groups.try_emplace({uses.block_of(node), input}, groups.size()).first->second;
    if (index == groups.size() || groups[index].size() == kMaxSiblingProducts ||
        aliases.is_written_between(input, groups[index].front(), node)) {
      index = groups.size();
      groups.emplace_back();
    }
    groups[index].push_back(node);
  });

  std::optional<StrideObservers> observers;
  for (const std::vector<const ir::Node*>& group : groups) {
    if (group.size() == 1) continue;
    if (backend_for(layer_of(group[0]).weight.device()).matmul().prefers_joined_layers(INT64_MAX))
      allow_joining(context, aliases, observers ? *observers : observers.emplace(context.graph, aliases), group);
    std::vector<ir::Variable*> inputs{group.front()->inputs[0]};
    for (const ir::Node* node : group) inputs.push_back(node->inputs[1]);
    const ir::Node* grouped = rewriter.call_before(
        group.front(), group.size() == 2 ? "modelrun::packed_linear.two" : "modelrun::packed_linear.three", inputs);
    for (size_t i = 0; i < group.size(); ++i) rewriter.replace(group[i]->outputs[0], grouped->outputs[i]);
  }
  rewriter.commit();
}

}  // namespace modelrun
