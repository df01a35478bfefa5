// The operators through which a program differentiates.

#include <modelrun/autograd.h>

#include "core/dispatch/builtin.h"

namespace modelrun {
namespace {

using OptionalTensors = std::vector<std::optional<Tensor>>;

GradOptions options_for(const std::optional<OptionalTensors>& seeds, std::optional<bool> retain_graph,
                        bool create_graph) {
  GradOptions options{.retain_graph = retain_graph.value_or(false), .create_graph = create_graph};
  for (const std::optional<Tensor>& seed : seeds.value_or(OptionalTensors()))
    options.seeds.push_back(seed.value_or(Tensor()));
  return options;
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  constexpr OperatorOptions kOptions{
      .effects = Effects::Observable, .may_alias = true, .any_device = true, .traits = Trait::SpansDevices};
  register_op(
      "aten::requires_grad_(Tensor(a!) self, bool requires_grad=True) -> Tensor(a!)",
      [](const Tensor& self, bool requires_grad) { return self.set_requires_grad(requires_grad); }, kOptions);
  register_op(
      "aten::grad(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, bool? retain_graph=None, bool "
      "create_graph=False, bool allow_unused=False) -> Tensor?[]",
      [](const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
         const std::optional<OptionalTensors>& seeds, std::optional<bool> retain_graph, bool create_graph,
         bool allow_unused) {
        GradOptions options = options_for(seeds, retain_graph, create_graph);
        options.allow_unused = allow_unused;
        return grad(outputs, inputs, options);
      },
      kOptions);
  register_op(
      "aten::backward.TensorList(Tensor[] tensors, Tensor?[]? grad_tensors=None, bool? retain_graph=None, bool "
      "create_graph=False) -> ()",
      [](const std::vector<Tensor>& outputs, const std::optional<OptionalTensors>& seeds,
         std::optional<bool> retain_graph,
         bool create_graph) { backward(outputs, options_for(seeds, retain_graph, create_graph)); },
      kOptions);
  register_op(
      "aten::backward(Tensor self, Tensor? gradient=None, bool? retain_graph=None, bool create_graph=False) -> ()",
      [](const Tensor& self, const std::optional<Tensor>& seed, std::optional<bool> retain_graph, bool create_graph) {
        self.backward(seed.value_or(Tensor()), retain_graph.value_or(false), create_graph);
      },
      kOptions);
}

}  // namespace modelrun
