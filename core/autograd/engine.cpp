// The parts of the public API that start a backward pass.

#include <modelrun/autograd.h>

#include "core/autograd/backward.h"
#include "core/autograd/backward_pass.h"
#include "core/autograd/views.h"
#include "core/base/check.h"
#include "core/base/fork.h"

namespace modelrun {
namespace autograd {
namespace {

/// Stands for a backward pass under create_graph. Models ask for that far more often than they use it, so the pass is
/// made without a record, at full speed, and made again with one only if a second derivative comes this way.
class DeferredPass final : public Node {
 public:
  DeferredPass(std::vector<Edge> roots, std::vector<Edge> targets, const std::vector<Tensor>& seeds,
               std::vector<Edge> seed_edges)
      : roots_(std::move(roots)),
        targets_(std::move(targets)),
        seeds_(Value(seeds), true),
        seed_edges_(std::move(seed_edges)) {}

  bool expand() override {
    if (const std::scoped_lock lock(mutex_); !inputs.empty()) return true;
    // The pass may be long and call the user's code, so threads that meet here each run it, and the first one counts.
    decltype(inputs) edges;
    const SavedValue saved = seeds_.with_edges(seed_edges_);
    std::vector<Tensor> seeds;
    for (const Value& seed : saved.get().items()) seeds.push_back(seed.to_tensor());
    for (const Tensor& gradient : BackwardPass(roots_, targets_).run(seeds, BackwardPass::Mode::Recording))
      edges.push_back(gradient.defined() ? edge_of(gradient) : Edge());
    if (const std::scoped_lock lock(mutex_); inputs.empty()) inputs = std::move(edges);
    return true;
  }

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& /*wanted*/) override {
    return gradients;
  }

  std::string name() const override { return "a gradient"; }

 private:
  ForkSafeMutex mutex_;
  std::vector<Edge> roots_;
  std::vector<Edge> targets_;
  SavedValue seeds_;
  std::vector<Edge> seed_edges_;
};

Tensor seed_for(const Tensor& output, const Tensor& given) {
  if (!given.defined()) {
    MODELRUN_CHECK(output.numel() == 1, "grad can be implicitly created only for scalar outputs");
    MODELRUN_CHECK(!is_complex(output.dtype()), "grad can be implicitly created only for real scalar outputs");
    return ones(output.sizes(), output.dtype(), output.device());
  }
  MODELRUN_CHECK(given.sizes() == output.sizes(),
                 "Mismatch in shape: the seed gradient has a shape of {} and the output has a shape of {}",
                 given.sizes(), output.sizes());
  return given.to(output.dtype()).to(output.device());
}

struct Gradients {
  std::vector<Edge> targets;
  std::vector<Tensor> values;
};

Gradients differentiate(const std::vector<Tensor>& outputs, const std::optional<std::vector<Edge>>& targets,
                        const GradOptions& options) {
  MODELRUN_CHECK(options.seeds.size() <= outputs.size(), "there are {} seed gradients for {} output(s)",
                 options.seeds.size(), outputs.size());
  const GradModeGuard grad_mode(options.create_graph);
  std::vector<Edge> roots;
  std::vector<Edge> seed_edges;
  std::vector<Tensor> seeds;
  for (size_t index = 0; index < outputs.size(); ++index) {
    roots.push_back(outputs[index].defined() ? edge_of(outputs[index]) : Edge());
    MODELRUN_CHECK(roots.back(), "element {} of tensors does not require grad and does not have a grad_fn", index);
    const Tensor seed = seed_for(outputs[index], index < options.seeds.size() ? options.seeds[index] : Tensor());
    seed_edges.push_back(edge_of(seed));
    seeds.push_back(seed.detach());
  }
  using Mode = BackwardPass::Mode;
  BackwardPass pass(roots, targets);
  Gradients gradients{pass.targets(), pass.run(seeds, options.create_graph   ? Mode::Pinning
                                                      : options.retain_graph ? Mode::Retaining
                                                                             : Mode::Freeing)};
  if (!options.create_graph) return gradients;
  const Ref<Node> node = make_ref<DeferredPass>(std::move(roots), gradients.targets, seeds, std::move(seed_edges));
  for (size_t index = 0; index < gradients.values.size(); ++index) {
    node->outputs.push_back(gradients.targets[index].node->outputs[gradients.targets[index].output]);
    Tensor& value = gradients.values[index];
    // A copy, since the caller may write it, and it may be the seed or another of the gradients.
    if (value.defined()) value = with_edge(value.clone(), {node, index});
  }
  return gradients;
}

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
  std::vector<Tensor> gradients = autograd::differentiate(outputs, std::move(targets), options).values;
  MODELRUN_CHECK(options.allow_unused || std::ranges::all_of(gradients, &Tensor::defined),
                 "One of the differentiated Tensors appears to not have been used in the graph. Set allow_unused=True "
                 "if this is the desired behavior");
  return gradients;
}

void backward(const std::vector<Tensor>& outputs, const GradOptions& options) {
  const autograd::Gradients gradients = autograd::differentiate(outputs, std::nullopt, options);
  const NoGradGuard no_grad;
  for (size_t index = 0; index < gradients.values.size(); ++index) {
    auto& leaf = static_cast<autograd::Leaf&>(*gradients.targets[index].node);
    const Tensor& value = gradients.values[index];
    if (value.defined()) options.create_graph ? leaf.add_recorded(value) : void(leaf.apply({value}, {}));
  }
}

}  // namespace modelrun
