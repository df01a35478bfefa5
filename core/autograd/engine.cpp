// The backward pass, and the parts of the public API that start one.

#include <modelrun/autograd.h>
#include <modelrun/tensor_math.h>

#include <algorithm>
#include <unordered_map>

#include "core/autograd/views.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"

namespace modelrun {
namespace autograd {
namespace {

/// Sums a broadcast gradient down to `form`, and gives it its dtype and device.
Tensor fit(Tensor gradient, const OutputForm& form, const Node& giver) {
  const Shape& sizes = gradient.sizes();
  if (sizes != form.sizes) {
    const bool was_broadcast = sizes.size() >= form.sizes.size() &&
                               std::equal(form.sizes.begin(), form.sizes.end(), sizes.end() - form.sizes.size(),
                                          [](int64_t wanted, int64_t given) { return wanted == given || wanted == 1; });
    MODELRUN_CHECK(was_broadcast, "the backward of {} returned a gradient of shape {} for a tensor of shape {}",
                   giver.name(), sizes, form.sizes);
    gradient = op<"aten::sum_to_size">(gradient, form.sizes);
  }
  return gradient.to(form.dtype).to(form.device);
}

class BackwardPass {
 public:
  /// With no `targets`, gradients go to every leaf. Otherwise they go only as far as the targets, and are kept there.
  BackwardPass(const std::vector<Tensor>& outputs, const GradOptions& options, const std::vector<Edge>* targets) {
    MODELRUN_CHECK(options.seeds.size() <= outputs.size(), "there are {} seed gradients for {} output(s)",
                   options.seeds.size(), outputs.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      const Edge& root = roots_.emplace_back(outputs[index].defined() ? edge_of(outputs[index]) : Edge());
      MODELRUN_CHECK(root, "element {} of tensors does not require grad and does not have a grad_fn", index);
      collect(root.node.get());
    }
    std::ranges::sort(nodes_, {}, &Node::age);
    mark_needed(targets);
    const NoGradGuard no_grad;
    for (size_t index = 0; index < outputs.size(); ++index) {
      deliver(roots_[index], seed_for(outputs[index], index < options.seeds.size() ? options.seeds[index] : Tensor()));
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      step(**node, options.retain_graph || options.create_graph);
      auto* leaf = dynamic_cast<Leaf*>(*node);
      if (leaf != nullptr && targets == nullptr && options.create_graph) leaf->expect_second_derivative();
      check_interrupt();
    }
  }

  /// Undefined if nothing reached the target.
  Tensor gradient_at(const Edge& target) const {
    const auto found = states_.find(target.node.get());
    return found == states_.end() || found->second.gradients.empty() ? Tensor()
                                                                     : found->second.gradients[target.output];
  }

 private:
  struct State {
    std::vector<Tensor> gradients;
    bool is_target = false;
    /// Whether a gradient that passes the node can reach a target.
    bool must_run = false;
  };

  static Tensor seed_for(const Tensor& output, const Tensor& given) {
    if (!given.defined()) {
      MODELRUN_CHECK(output.numel() == 1, "grad can be implicitly created only for scalar outputs");
      return ones(output.sizes(), output.dtype(), output.device());
    }
    MODELRUN_CHECK(given.sizes() == output.sizes(),
                   "Mismatch in shape: the seed gradient has a shape of {} and the output has a shape of {}",
                   given.sizes(), output.sizes());
    return given.detach().to(output.dtype()).to(output.device());
  }

  void collect(Node* root) {
    for (std::vector<Node*> pending{root}; !pending.empty();) {
      Node* node = pending.back();
      pending.pop_back();
      if (!states_.try_emplace(node).second) continue;
      nodes_.push_back(node);
      for (const Edge& input : node->inputs) {
        if (input) pending.push_back(input.node.get());
      }
    }
  }

  bool is_wanted(const Edge& edge) const {
    return edge && (states_.at(edge.node.get()).is_target || states_.at(edge.node.get()).must_run);
  }

  void mark_needed(const std::vector<Edge>* targets) {
    for (const Edge& target : targets != nullptr ? *targets : std::vector<Edge>())
      states_[target.node.get()].is_target = true;
    for (Node* node : nodes_) {
      states_[node].must_run = targets == nullptr || node->is_second_derivative ||
                               std::ranges::any_of(node->inputs, [&](const Edge& input) { return is_wanted(input); });
    }
  }

  void deliver(const Edge& edge, const Tensor& gradient) {
    std::vector<Tensor>& gradients = states_[edge.node.get()].gradients;
    gradients.resize(edge.node->outputs.size());
    gradients[edge.output] = gradients[edge.output].defined() ? gradients[edge.output] + gradient : gradient;
  }

  void step(Node& node, bool retains_graph) {
    State& state = states_[&node];
    if (!state.must_run || state.gradients.empty()) return;
    std::vector<bool> wanted;
    wanted.reserve(node.inputs.size());
    for (const Edge& input : node.inputs) wanted.push_back(is_wanted(input));
    std::vector<Tensor> passed_on;
    try {
      passed_on = node.apply(state.is_target ? state.gradients : std::move(state.gradients), wanted);
    } catch (const Error& error) {
      fail("{}\n  in the backward of {}", error.what(), node.name());
    }
    if (!retains_graph) node.release_saved();
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Edge& input = node.inputs[index];
      if (wanted[index] && passed_on[index].defined())
        deliver(input, fit(passed_on[index], input.node->outputs[input.output], node));
    }
  }

  std::vector<Edge> roots_;
  /// Oldest first, which puts every node after all that it leads to.
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, State> states_;
};

}  // namespace
}  // namespace autograd

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  std::vector<autograd::Edge> targets;
  for (const Tensor& input : inputs) {
    MODELRUN_CHECK(input.defined() && input.requires_grad(), "One of the differentiated Tensors does not require grad");
    MODELRUN_CHECK(!autograd::history_of(input)->is_bypassed,
                   "cannot differentiate with respect to an expanded tensor that has views of its own");
    targets.push_back(autograd::edge_of(input));
  }
  const autograd::BackwardPass pass(outputs, options, &targets);
  std::vector<Tensor> gradients;
  for (const autograd::Edge& target : targets) {
    Tensor gradient = pass.gradient_at(target);
    MODELRUN_CHECK(
        gradient.defined() || options.allow_unused,
        "One of the differentiated Tensors appears to not have been used in the graph. Set allow_unused=True if "
        "this is the desired behavior");
    if (gradient.defined() && options.create_graph) gradient = autograd::refusing_second_derivative(gradient);
    gradients.push_back(std::move(gradient));
  }
  return gradients;
}

void backward(const std::vector<Tensor>& outputs, const GradOptions& options) {
  const autograd::BackwardPass pass(outputs, options, nullptr);
}

}  // namespace modelrun
