#include "core/autograd/backward_pass.h"

#include <modelrun/tensor_math.h>

#include <algorithm>

#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/dispatch/builtin.h"
#include "core/dispatch/context.h"
#include "core/dispatch/dispatch.h"

namespace modelrun::autograd {
namespace {

constinit thread_local std::chrono::nanoseconds observed_time{0};
/// A formula may make a pass of its own, which is part of its step.
constinit thread_local bool is_inside_step = false;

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

std::string describe_source(const ir::Location* location) {
  std::string text;
  for (; location != nullptr; location = location->caller.get()) {
    if (location->file.empty()) continue;
    text += fmt::format("\n  {} {}:{}", text.empty() ? "whose forward ran at" : "called from", location->file,
                        location->line);
  }
  return text;
}

class StepScope {
 public:
  StepScope() : previous_(std::exchange(is_inside_step, true)) {}
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;
  ~StepScope() { is_inside_step = previous_; }

 private:
  bool previous_;
};

}  // namespace

std::chrono::nanoseconds observed_backward_time() { return observed_time; }

BackwardPass::BackwardPass(std::vector<Edge> roots, const std::optional<std::vector<Edge>>& targets)
    : roots_(std::move(roots)), targets_(targets.value_or(std::vector<Edge>())) {
  // What is older than every target cannot lead to one.
  uint64_t min_age = targets ? UINT64_MAX : 0;
  for (const Edge& target : targets_) min_age = std::min(min_age, target.node->age);
  collect(min_age);
  for (Node* node : nodes_) {
    if (!targets && dynamic_cast<Leaf*>(node) != nullptr) targets_.push_back({Ref<Node>::share(*node)});
  }
  for (const Edge& target : targets_) states_[target.node.get()].is_target = true;
  for (Node* node : nodes_)
    states_[node].must_run = std::ranges::any_of(node->inputs, [&](const Edge& input) { return is_wanted(input); });
}

void BackwardPass::collect(uint64_t min_age) {
  bool ages_are_in_order = true;
  // Each node on the way down, with the next of its inputs to follow.
  std::vector<std::pair<Node*, size_t>> path;
  const auto enter = [&](const Edge& edge) {
    if (!edge || edge.node->age < min_age || !states_.try_emplace(edge.node.get()).second) return;
    if (edge.node->expand()) ages_are_in_order = false;
    path.emplace_back(edge.node.get(), 0);
  };
  for (const Edge& root : roots_) {
    for (enter(root); !path.empty();) {
      Node* node = path.back().first;
      if (const size_t next = path.back().second++; next < node->inputs.size()) {
        enter(node->inputs[next]);
      } else {
        nodes_.push_back(node);
        path.pop_back();
      }
    }
  }
  // Undoing the steps in the order that they were made holds the fewest gradients at once.
  if (ages_are_in_order) std::ranges::sort(nodes_, {}, &Node::age);
}

bool BackwardPass::is_wanted(const Edge& edge) const {
  const auto found = edge ? states_.find(edge.node.get()) : states_.end();
  return found != states_.end() && (found->second.is_target || found->second.must_run);
}

Tensor& BackwardPass::total_at(const Edge& edge) {
  std::vector<Tensor>& gradients = states_[edge.node.get()].gradients;
  gradients.resize(edge.node->outputs.size());
  return gradients[edge.output];
}

void BackwardPass::deliver(const Edge& edge, Tensor gradient) {
  Tensor& total = total_at(edge);
  if (total.defined() && !is_private(total)) std::swap(total, gradient);
  if (!total.defined()) {
    total = std::move(gradient);
  } else if (is_private(total)) {
    invoke<"aten::add_.Tensor">(total, gradient);
  } else {
    total = total + gradient;
  }
}

void BackwardPass::step(Node& node, State& state) {
  const StepScope scope;
  const SourceScope source(node.location);
  std::vector<Tensor> gradients = state.is_target ? state.gradients : std::move(state.gradients);
  if (node.inputs.size() == 1 && gradients.size() == 1) {
    const Tensor& total = total_at(node.inputs[0]);
    if (total.defined() && is_private(total) && node.add_into(total, gradients[0])) return;
  }
  std::vector<bool> wanted;
  wanted.reserve(node.inputs.size());
  for (const Edge& input : node.inputs) wanted.push_back(is_wanted(input));
  std::vector<Tensor> passed_on;
  try {
    passed_on = node.apply(std::move(gradients), wanted);
  } catch (const Error& error) {
    fail("{}\n  in the backward of {}{}", error.what(), node.name(), describe_source(node.location.get()));
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const Edge& input = node.inputs[index];
    if (wanted[index] && passed_on[index].defined())
      deliver(input, fit(std::move(passed_on[index]), input.node->outputs[input.output], node));
  }
}

void BackwardPass::observe_step(Node& node, State& state) {
  Context& context = current_context();
  ValueList gradients(state.gradients.begin(), state.gradients.end());
  const auto start = std::chrono::steady_clock::now();
  context.flops = 0;
  step(node, state);
  const std::chrono::nanoseconds duration = std::chrono::steady_clock::now() - start;
  call_on(gradients, gradients.size(), [&](Call call) {
    context.options->observer({.op = *node.observed_as(),
                               .call = call,
                               .location = node.location.get(),
                               .start = start,
                               .duration = duration,
                               .kernel = "backward",
                               .flops = context.flops});
  });
  context.kernel = {};
  context.flops = 0;
  observed_time += std::chrono::steady_clock::now() - start;
}

std::vector<Tensor> BackwardPass::run(const std::vector<Tensor>& seeds, Mode mode) {
  const GradModeGuard grad_mode(mode == Mode::Recording);
  const CompositeScope composite;
  const CallOptions* options = current_context().options;
  const bool is_observed = options != nullptr && options->observer && !is_inside_step;
  for (size_t index = 0; index < roots_.size(); ++index) deliver(roots_[index], seeds[index]);
  for (auto place = nodes_.rbegin(); place != nodes_.rend(); ++place) {
    Node& node = **place;
    State& state = states_[&node];
    if (!state.must_run || std::ranges::none_of(state.gradients, &Tensor::defined)) continue;
    if (mode == Mode::Pinning) node.keeps_saved = true;
    is_observed&& node.observed_as() != nullptr ? observe_step(node, state) : step(node, state);
    if (mode == Mode::Freeing && !node.keeps_saved) node.release_saved();
    check_interrupt();
  }
  std::vector<Tensor> gradients;
  gradients.reserve(targets_.size());
  for (const Edge& target : targets_) gradients.push_back(total_at(target));
  return gradients;
}

}  // namespace modelrun::autograd
