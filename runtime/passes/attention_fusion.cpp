
#include <algorithm>

#include "runtime/analysis/aliases.h"
#include "runtime/passes/pass.h"
#include "runtime/passes/rewriter.h"

namespace modelrun {
namespace {

/// Adding a number below this to a score gives that number, so filling with it and adding it are the same.
constexpr double kAbsorbingFill = -1e30;

bool is_any_of(const ir::Node* node, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [node](std::string_view name) { return is_op(node, name); });
}

bool is_product(const ir::Node* node) { return is_any_of(node, {"aten::matmul", "aten::bmm"}); }

bool is_reshape(const ir::Node* node) { return is_any_of(node, {"aten::reshape", "aten::view", "aten::_unsafe_view"}); }

bool gives_byte_weight(const ir::Node* node) {
  const std::optional<Value> format =
      is_op(node, "modelrun::dequantize") ? ir::constant_value(*node->inputs[2]) : std::nullopt;
  return format && format->to_string().starts_with("w8a8");
}

/// The steps between the two products of an attention. Null variables are steps that are absent.
struct SpelledOut {
  std::vector<const ir::Node*> nodes;
  ir::Variable* factor = nullptr;
  bool divides = false;
  ir::Variable* mask = nullptr;
  ir::Variable* fill = nullptr;
  ir::Variable* dim = nullptr;
  ir::Variable* softmax_dtype = nullptr;
  ir::Variable* weights_dtype = nullptr;
};

class AttentionFuser {
 public:
  explicit AttentionFuser(ir::Graph& graph) : uses_(graph), aliases_(graph), rewriter_(graph) {
    for_each_node(graph.body(), [&](const ir::Node* node) { rounds_ |= gives_byte_weight(node); });
    for_each_node(graph.body(), [&](const ir::Node* node) {
      if (is_product(node) && !rewriter_.is_removed(node)) fuse_spelled_out(*node);
      if (is_op(node, "aten::scaled_dot_product_attention")) {
        const auto& in = node->inputs;
        if (is_constant(in[4], 0)) refine(*node, in[3], in[5], in[6], in[7]);
      } else if (is_op(node, "aten::_scaled_dot_product_flash_attention_for_cpu")) {
        const auto& in = node->inputs;
        const bool drops_sums = uses_.users(node->outputs[1]).empty();
        if (drops_sums && is_constant(in[3], 0)) refine(*node, in[5], in[4], in[6], rewriter_.constant(true));
      }
    });
    rewriter_.commit();
  }

 private:
  /// Whether the result is only copied to [batch, queries, heads, depth], so that nothing can tell how it lay.
  bool heads_are_merged(const ir::Node& attention) const {
    const ir::Node* swap = uses_.only_user(attention.outputs[0]);
    const auto swaps = [&](int first, int second) {
      return is_constant(swap->inputs[1], first) && is_constant(swap->inputs[2], second);
    };
    const bool is_swap = (is_op(swap, "aten::transpose.int") && (swaps(1, 2) || swaps(2, 1))) ||
                         (is_op(swap, "aten::permute") && is_constant(swap->inputs[1], Shape{0, 2, 1, 3}));
    return is_swap && is_any_of(uses_.only_user(swap->outputs[0]),
                                {"aten::contiguous", "aten::reshape", "aten::flatten.using_ints"});
  }

  /// Null unless `operand` is an expanded tensor that was reshaped for `attention` alone.
  ir::Variable* shared_heads(const ir::Variable* operand, const ir::Node& attention) {
    const ir::Node* merge = operand->producer;
    if (!is_reshape(merge) || uses_.only_user(operand) != &attention) return nullptr;
    const ir::Node* copy = merge;
    if (const ir::Node* clone = produced_by(merge->inputs[0], "aten::clone")) {
      if (uses_.only_user(clone->outputs[0]) != merge) return nullptr;
      copy = clone;
    }
    ir::Variable* repeated = copy->inputs[0];
    if (produced_by(repeated, "aten::expand") == nullptr || aliases_.is_written_between(repeated, copy, &attention) ||
        aliases_.is_written_between(merge->inputs[1], merge, &attention)) {
      return nullptr;
    }
    return rewriter_
        .call_before(&attention, "modelrun::shared_heads", {repeated, merge->inputs[1], attention.inputs[0]})
        ->outputs[0];
  }

  void refine(const ir::Node& node, ir::Variable* mask, ir::Variable* causal, ir::Variable* scale,
              ir::Variable* grouped) {
    std::vector<ir::Variable*> inputs{node.inputs[0]};
    for (ir::Variable* operand : {node.inputs[1], node.inputs[2]}) {
      ir::Variable* shared = shared_heads(operand, node);
      inputs.push_back(shared != nullptr ? shared : operand);
      if (shared != nullptr) grouped = rewriter_.constant(true);
    }
    inputs.insert(inputs.end(), {mask, causal, scale, grouped, rewriter_.constant(heads_are_merged(node)),
                                 rewriter_.constant(rounds_)});
    rewriter_.replace(node.outputs[0], rewriter_.call_before(&node, "modelrun::attention", inputs)->outputs[0]);
  }

  /// Moves on to the step after the last, if `take` accepts it. It gets that step and the value that reaches it.
  bool step(SpelledOut& steps, FunctionRef<bool(const ir::Node&, const ir::Variable*)> take) const {
    const ir::Variable* value = steps.nodes.back()->outputs[0];
    const ir::Node* next = uses_.only_user(value);
    if (next == nullptr || rewriter_.is_removed(next) || !take(*next, value)) return false;
    steps.nodes.push_back(next);
    return true;
  }

  bool take_factor(SpelledOut& steps, const ir::Node& node, const ir::Variable* scores) {
    if (node.inputs.size() != 2 || node.inputs[0] != scores) return false;
    const bool divides = node.kind == "aten::div" || node.kind == "aten::div_";
    if (!divides && node.kind != "aten::mul" && node.kind != "aten::mul_") return false;
    // Tracing turns a number into a tensor with no dimensions.
    const Tensor number = constant_tensor(node.inputs[1]);
    if (number.defined() && number.dim() == 0) {
      steps.factor = rewriter_.constant(number.item());
    } else if (node.inputs[1]->type.is_subtype_of(TypeKind::Number)) {
      steps.factor = node.inputs[1];
    }
    steps.divides = divides && steps.factor != nullptr;
    return steps.factor != nullptr;
  }

  bool take_mask(SpelledOut& steps, const ir::Node& node, const ir::Variable* scores) {
    if (is_op(&node, "aten::add.Tensor") || (is_op(&node, "aten::add_.Tensor") && node.inputs[0] == scores)) {
      ir::Variable* other = node.inputs[node.inputs[0] == scores ? 1 : 0];
      if (is_constant(node.inputs[2], 1) && other->type.kind() == TypeKind::Tensor) steps.mask = other;
    } else if (is_any_of(&node, {"aten::masked_fill.Scalar", "aten::masked_fill_.Scalar"}) &&
               node.inputs[0] == scores) {
      const std::optional<Value> fill = ir::constant_value(*node.inputs[2]);
      if (!fill || !fill->is_double() || !(fill->to_double() < kAbsorbingFill)) return false;
      steps.mask = node.inputs[1];
      steps.fill = node.inputs[2];
    }
    return steps.mask != nullptr;
  }

  static bool take_softmax(SpelledOut& steps, const ir::Node& node) {
    if (!is_any_of(&node, {"aten::softmax.int", "aten::_softmax"})) return false;
    steps.dim = node.inputs[1];
    if (node.kind == "aten::softmax") steps.softmax_dtype = node.inputs[2];
    return true;
  }

  void fuse_spelled_out(const ir::Node& first) {
    SpelledOut steps{.nodes = {&first}};
    step(steps, [&](const ir::Node& node, const ir::Variable* scores) { return take_factor(steps, node, scores); });
    step(steps, [&](const ir::Node& node, const ir::Variable* scores) { return take_mask(steps, node, scores); });
    if (!step(steps, [&](const ir::Node& node, const ir::Variable* /*scores*/) { return take_softmax(steps, node); }))
      return;
    step(steps, [&](const ir::Node& node, const ir::Variable* /*weights*/) {
      if (is_op(&node, "aten::to.dtype")) steps.weights_dtype = node.inputs[1];
      return steps.weights_dtype != nullptr;
    });
    const auto weighs = [](const ir::Node& node, const ir::Variable* weights) {
      return is_product(&node) && node.inputs[0] == weights;
    };
    if (!step(steps, weighs)) return;

    const ir::Node& last = *steps.nodes.back();
    for (const ir::Variable* operand : {first.inputs[0], first.inputs[1], steps.mask}) {
      if (operand != nullptr && aliases_.is_written_between(operand, &first, &last)) return;
    }
    const auto or_constant = [&](ir::Variable* variable, const Value& value = {}) {
      return variable != nullptr ? variable : rewriter_.constant(value);
    };
    const ir::Node* fused =
        rewriter_.call_before(&last, "modelrun::spelled_out_attention",
                              {first.inputs[0], first.inputs[1], last.inputs[1], or_constant(steps.factor, 1),
                               rewriter_.constant(steps.divides), or_constant(steps.mask), or_constant(steps.fill),
                               steps.dim, or_constant(steps.softmax_dtype), or_constant(steps.weights_dtype),
                               rewriter_.constant(heads_are_merged(last)), rewriter_.constant(rounds_)});
    rewriter_.replace(last.outputs[0], fused->outputs[0]);
    for (const ir::Node* node : steps.nodes) rewriter_.remove(node);
  }

  const Uses uses_;
  const Aliases aliases_;
  Rewriter rewriter_;
  /// Beside layers that round their inputs to 8 bits, the error of a rounded attention is nothing.
  bool rounds_ = false;
};

}  // namespace

void fuse_attention(PassContext& context) { const AttentionFuser fuser(context.graph); }

}  // namespace modelrun
