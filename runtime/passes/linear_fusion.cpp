#include "runtime/passes/linear_fusion.h"

#include "backends/backend.h"
#include "core/base/check.h"
#include "ops/fused/packed_linear.h"
#include "ops/linalg/matmul.h"
#include "ops/quantized/int8_weights.h"
#include "runtime/analysis/aliases.h"
#include "runtime/passes/activations.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

/// A layer as far as it has been matched.
struct Match {
  Ref<LinearLayer> layer = make_ref<LinearLayer>();
  ir::Variable* input = nullptr;
  ir::Variable* sizes = nullptr;
  ir::Variable* residual = nullptr;
  std::vector<const ir::Node*> nodes;
};

bool is_vector_for(const Tensor& vector, const LinearLayer& layer) {
  return vector.defined() && vector.sizes() == Shape({layer.weight.size(0)}) && vector.dtype() == layer.dtype() &&
         vector.device() == layer.weight.device();
}

/// Empty unless the node multiplies by a constant matrix that the backends can pack.
std::optional<Match> match_product(const ir::Node& node) {
  const bool is_int8 = is_op(&node, "modelrun::int8_linear");
  const bool is_linear = is_int8 || is_op(&node, "aten::linear");
  const bool is_addmm = is_op(&node, "aten::addmm") && is_constant(node.inputs[3], 1) && is_constant(node.inputs[4], 1);
  if (!is_linear && !is_addmm && !is_op(&node, "aten::mm") && !is_op(&node, "aten::matmul")) return std::nullopt;
  const Tensor weight = constant_tensor(node.inputs[is_addmm ? 2 : 1]);
  if (!weight.defined() || weight.dim() != 2 || weight.numel() == 0) return std::nullopt;

  Match match{.input = node.inputs[is_addmm ? 1 : 0], .nodes = {&node}};
  LinearLayer& layer = *match.layer;
  layer.weight = is_linear ? weight : weight.transpose(0, 1);
  layer.needs_matrix = !is_linear && !is_op(&node, "aten::matmul");
  if (is_int8) {
    layer.scales = constant_tensor(node.inputs[2]);
    if (!layer.scales.defined() || !are_int8_weights(weight, layer.scales)) return std::nullopt;
  }
  if (!sums_in_float32(layer.dtype())) return std::nullopt;

  const ir::Variable* bias = is_addmm ? node.inputs[0] : (is_linear ? node.inputs.back() : nullptr);
  if (bias != nullptr && !is_constant(bias, Value())) {
    if (!is_vector_for(constant_tensor(bias), layer)) return std::nullopt;
    layer.bias = constant_tensor(bias).contiguous();
  }
  return match;
}

class LinearFuser {
 public:
  explicit LinearFuser(PassContext& context)
      : context_(context), uses_(context.graph), aliases_(context.graph), rewriter_(context.graph) {}

  void run() {
    for_each_node(context_.graph.body(), [&](const ir::Node* node) {
      std::optional<Match> match = match_product(*node);
      if (!match) return;
      while (extend(*match)) {
      }
      emit(*match);
    });
    rewriter_.commit();
  }

 private:
  /// Takes in the next step, if there is one. The fused operator runs where its last step stood.
  bool extend(Match& match) const {
    const ir::Variable* result = match.nodes.back()->outputs[0];
    const ir::Node* next = uses_.only_user(result);
    if (next == nullptr || rewriter_.is_removed(next) ||
        aliases_.is_written_between(match.input, match.nodes[0], next)) {
      return false;
    }
    for (const ir::Variable* operand : {match.sizes, match.residual}) {
      if (operand != nullptr && aliases_.is_written_between(operand, match.nodes[0], next)) return false;
    }
    if (!take_activation(match, *next) && !take_view(match, *next) && !take_sum(match, *next, result)) return false;
    match.nodes.push_back(next);
    return true;
  }

  static bool take_activation(Match& match, const ir::Node& node) {
    const std::optional<Activation> activation = activation_of(node);
    if (!activation || match.layer->activation) return false;
    match.layer->activation = *activation;
    return true;
  }

  /// A layer that flattens its input, as GPT-2's do, views the product before anything else can be fused.
  static bool take_view(Match& match, const ir::Node& node) {
    if (!match.layer->needs_matrix || match.sizes != nullptr || match.residual != nullptr) return false;
    if (!is_op(&node, "aten::view") && !is_op(&node, "aten::reshape") && !is_op(&node, "aten::_unsafe_view"))
      return false;
    match.sizes = node.inputs[1];
    return true;
  }

  static bool take_sum(Match& match, const ir::Node& node, const ir::Variable* result) {
    const bool in_place = is_op(&node, "aten::add_.Tensor") && node.inputs[0] == result;
    if (!in_place && !is_op(&node, "aten::add.Tensor")) return false;
    if (!is_constant(node.inputs[2], 1) || match.residual != nullptr) return false;
    ir::Variable* other = node.inputs[node.inputs[0] == result ? 1 : 0];
    if (other->type.kind() != TypeKind::Tensor) return false;

    LinearLayer& layer = *match.layer;
    if (match.nodes.size() == 1 && !layer.bias.defined() && is_vector_for(constant_tensor(other), layer)) {
      layer.bias = constant_tensor(other).contiguous();
      return true;
    }
    match.residual = other;
    layer.residual_last = static_cast<bool>(layer.activation);
    layer.adds_in_place = in_place;
    layer.residual_first = node.inputs[0] == other;
    return true;
  }

  /// The packed form keeps its source alive, so no other weight can come to have the same key.
  Ref<PackedWeight> packed(const LinearLayer& layer) {
    const Tensor& weight = layer.weight;
    const Tensor scales = layer.scales.defined() ? layer.scales.transpose(0, 1) : Tensor();
    const std::string key = fmt::format("linear {} {} {} {} {}", static_cast<const void*>(weight.raw_data()),
                                        weight.dtype(), weight.sizes(), weight.strides(),
                                        static_cast<const void*>(scales.defined() ? scales.raw_data() : nullptr));
    Value& entry = (context_.shared != nullptr ? *context_.shared : unshared_)[key];
    if (entry.is_none()) {
      const auto release = [file = context_.file, weight, scales] {
        if (file == nullptr) return;
        file->release_pages(*weight.storage());
        if (scales.defined()) file->release_pages(*scales.storage());
      };

      entry = Value::opaque(backend_for(weight.device()).matmul().pack(weight.transpose(0, 1), scales, release));
    }
    return Ref<PackedWeight>::share(entry.to_opaque<PackedWeight>());
  }

  void emit(const Match& match) {
    match.layer->packed = packed(*match.layer);
    const auto or_none = [&](ir::Variable* variable) {
      return variable != nullptr ? variable : rewriter_.constant(Value());
    };
    ir::Node* fused = rewriter_.call_before(
        match.nodes.back(), "modelrun::packed_linear",
        {match.input, rewriter_.constant(Value::opaque(match.layer)), or_none(match.sizes), or_none(match.residual)});
    fused->location = match.nodes[0]->location;
    rewriter_.replace(match.nodes.back()->outputs[0], fused->outputs[0]);
    for (const ir::Node* node : match.nodes) rewriter_.remove(node);
  }

  PassContext& context_;
  const Uses uses_;
  const Aliases aliases_;
  Rewriter rewriter_;
  std::map<std::string, Value> unshared_;
};

bool is_plain_layer(const ir::Node* node) {
  return is_op(node, "modelrun::packed_linear") && is_constant(node->inputs[2], Value()) &&
         is_constant(node->inputs[3], Value());
}

}  // namespace

void fuse_linear_layers(PassContext& context) { LinearFuser(context).run(); }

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
    if (index == groups.size() || groups[index].size() == kMostSiblingProducts ||
        aliases.is_written_between(input, groups[index].front(), node)) {
      index = groups.size();
      groups.emplace_back();
    }
    groups[index].push_back(node);
  });

  for (const std::vector<const ir::Node*>& group : groups) {
    if (group.size() == 1) continue;
    std::vector<ir::Variable*> inputs{group.front()->inputs[0]};
    for (const ir::Node* node : group) inputs.push_back(node->inputs[1]);
    const ir::Node* grouped = rewriter.call_before(
        group.front(), group.size() == 2 ? "modelrun::packed_linear.two" : "modelrun::packed_linear.three", inputs);
    for (size_t i = 0; i < group.size(); ++i) rewriter.replace(group[i]->outputs[0], grouped->outputs[i]);
  }
  rewriter.commit();
}

}  // namespace modelrun
