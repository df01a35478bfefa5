#include <algorithm>

#include "ops/fused/pointwise_chain.h"
#include "ops/gradients/pointwise.h"
#include "runtime/passes/fusion.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

bool may_switch_grad_mode(const ir::Node* node) {
  return is_op(node, "aten::set_grad_enabled") || node->kind == ir::kinds::kCallMethod ||
         node->kind == ir::kinds::kCallFunction;
}

class ChainFuser {
 public:
  ChainFuser(ir::Graph& graph, bool is_differentiated)
      : graph_(graph), is_differentiated_(is_differentiated), uses_(graph), aliases_(graph), rewriter_(graph) {}

  void run() {
    std::vector<const ir::Node*> links;
    for_each_node(graph_.body(), [&](const ir::Node* node) {
      if (is_link(node)) links.push_back(node);
      if (is_differentiated_ && may_switch_grad_mode(node)) switches_.push_back(uses_.position(node));
    });
    for (auto last = links.rbegin(); last != links.rend(); ++last) {
      if (taken_.contains(*last)) continue;
      const std::vector<const ir::Node*> chain = grow_from(*last);
      if (chain.size() > 1) fuse(chain);
    }
    rewriter_.commit();
  }

 private:
  bool is_link(const ir::Node* node) const {
    const Operator* op = node != nullptr ? operator_of(*node) : nullptr;
    if (op == nullptr || !PointwiseChain::accepts(*op)) return false;
    // A chain's gradient reads its inputs, which the links' own gradients may not have needed.
    const auto is_lost = [&](const ir::Variable* input) { return aliases_.is_written_after(input, node); };
    return !is_differentiated_ ||
           (autograd::has_pointwise_gradient(*op) && std::ranges::none_of(node->inputs, is_lost));
  }

  bool share_grad_mode(const ir::Node* a, const ir::Node* b) const {
    return std::ranges::lower_bound(switches_, uses_.position(a)) ==
           std::ranges::lower_bound(switches_, uses_.position(b));
  }

  /// Whether `node` can be put off until the chain's last link, with nobody outside missing its result.
  bool can_join(const ir::Node* node, const std::vector<const ir::Node*>& chain) const {
    const ir::Node* last = chain.front();
    const auto is_member = [&](const ir::Node* other) { return std::ranges::find(chain, other) != chain.end(); };
    const auto is_overwritten = [&](const ir::Variable* input) {
      return aliases_.is_written_between(input, node, last);
    };
    return is_link(node) && !is_member(node) && uses_.block_of(node) == uses_.block_of(last) &&
           share_grad_mode(node, last) && std::ranges::all_of(uses_.users(node->outputs[0]), is_member) &&
           std::ranges::none_of(node->inputs, is_overwritten);
  }

  /// Returns the links in the order of the graph.
  std::vector<const ir::Node*> grow_from(const ir::Node* last) {
    std::vector<const ir::Node*> chain{last};
    for (size_t next = 0; next < chain.size(); ++next) {
      for (const ir::Variable* input : chain[next]->inputs) {
        if (chain.size() < PointwiseChain::kMaxLinks && can_join(input->producer, chain))
          chain.push_back(input->producer);
      }
    }
    taken_.insert(chain.begin(), chain.end());
    std::ranges::sort(chain, {}, [&](const ir::Node* node) { return uses_.position(node); });
    return chain;
  }

  void fuse(const std::vector<const ir::Node*>& links) {
    std::vector<ir::Variable*> arguments{nullptr};
    for (const ir::Node* link : links) {
      for (ir::Variable* input : link->inputs) {
        const bool is_result = std::ranges::find(links, input->producer) != links.end();
        if (!is_result && std::ranges::find(arguments, input) == arguments.end()) arguments.push_back(input);
      }
    }
    auto chain = make_ref<PointwiseChain>(record_steps(links, arguments));
    arguments[0] = rewriter_.constant(Value::opaque(std::move(chain)));
    const ir::Node* fused = rewriter_.call_before(links.back(), "modelrun::pointwise_chain", std::move(arguments));
    rewriter_.replace(links.back()->outputs[0], fused->outputs[0]);
  }

  ir::Graph& graph_;
  bool is_differentiated_;
  Uses uses_;
  Aliases aliases_;
  Rewriter rewriter_;
  std::unordered_set<const ir::Node*> taken_;
  /// The positions at which the grad mode may change, if that matters.
  std::vector<size_t> switches_;
};

}  // namespace

void fuse_pointwise_chains(PassContext& context) { ChainFuser(context.graph, context.is_differentiated).run(); }

void fuse_residual_norms(PassContext& context) {
  const Uses uses(context.graph);
  const Aliases aliases(context.graph);
  Rewriter rewriter(context.graph);
  std::unordered_set<const ir::Node*> taken;
  for_each_node(context.graph.body(), [&](const ir::Node* norm) {
    const bool centered = is_op(norm, "aten::layer_norm");
    if (!centered && !is_op(norm, "aten::rms_norm")) return;
    const ir::Node* add = produced_by(norm->inputs[0], "aten::add.Tensor");
    if (add == nullptr || taken.contains(add) || !is_constant(add->inputs[2], 1) ||
        uses.block_of(add) != uses.block_of(norm) || aliases.is_written_between(add->outputs[0], add, norm)) {
      return;
    }
    // The fused node stands where the sum did, since others may read that first. Only constants can move there.
    std::vector<Value> parameters;
    for (size_t index = 1; index < (centered ? 5 : 4); ++index) {
      std::optional<Value> value = ir::constant_value(*norm->inputs[index]);
      if (!value) return;
      parameters.push_back(std::move(*value));
    }
    if (!centered) parameters.emplace(parameters.begin() + 2);
    parameters.emplace_back(centered);

    std::vector<ir::Variable*> inputs{add->inputs[0], add->inputs[1]};
    for (Value& parameter : parameters) inputs.push_back(rewriter.constant(std::move(parameter)));
    ir::Node* fused = rewriter.call_before(add, "modelrun::add_norm", std::move(inputs));
    fused->location = norm->location;
    rewriter.replace(norm->outputs[0], fused->outputs[0]);
    rewriter.replace(add->outputs[0], fused->outputs[1]);
    taken.insert(add);
  });
  rewriter.commit();
}

}  // namespace modelrun
