// A step whose backward is a closure, for functions that decide while they run what they save.

#include <modelrun/autograd.h>

#include <algorithm>

#include "core/autograd/backward.h"
#include "core/autograd/views.h"
#include "core/base/check.h"

namespace modelrun {
namespace autograd {
namespace {

bool holds(const std::vector<Tensor>& tensors, const Tensor& wanted) {
  return std::ranges::any_of(tensors, [&](const Tensor& each) { return each.is_same(wanted); });
}

bool takes_gradient(const CustomStep& step, const Tensor& output) {
  return output.defined() && (is_floating(output.dtype()) || is_complex(output.dtype())) &&
         !holds(step.constant, output);
}

class StepNode final : public Node {
 public:
  StepNode(const CustomStep& step, std::vector<Edge> edges) : name_(step.name), backward_(step.backward) {
    inputs = std::move(edges);
    for (const Tensor& output : step.outputs) outputs.emplace_back(output.defined() ? output : empty({}));
    for (const Tensor& tensor : step.saved) save(step, tensor);
  }

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override {
    std::vector<Tensor> given = backward_(Running(*this, std::move(gradients), wanted));
    MODELRUN_CHECK(given.size() == inputs.size(), "the backward returned {} gradient(s) for {} input(s)", given.size(),
                   inputs.size());
    return given;
  }

  void release_saved() override {
    for (Saved& each : saved_) each.value.release();
  }

  std::string name() const override { return name_; }

 private:
  struct Saved {
    SavedValue value;
    /// Where its gradient goes, for a second derivative: to an output of this node, or else along the edge.
    std::optional<size_t> output;
    Edge edge;
  };

  class Running final : public StepBackward {
   public:
    Running(StepNode& node, std::vector<Tensor> gradients, const std::vector<bool>& wanted)
        : node_(node), gradients_(std::move(gradients)), wanted_(wanted) {}

    size_t output_count() const override { return gradients_.size(); }
    bool has_grad(size_t output) const override { return gradients_.at(output).defined(); }
    const std::vector<bool>& wanted() const override { return wanted_; }

    Tensor grad(size_t output) const override {
      const OutputForm& form = node_.outputs.at(output);
      return has_grad(output) ? gradients_[output] : zeros(form.sizes, form.dtype, form.device);
    }

    std::vector<Tensor> saved() const override {
      std::vector<Tensor> tensors;
      tensors.reserve(node_.saved_.size());
      for (const Saved& each : node_.saved_) tensors.push_back(node_.restore(each));
      return tensors;
    }

   private:
    StepNode& node_;
    std::vector<Tensor> gradients_;
    const std::vector<bool>& wanted_;
  };

  void save(const CustomStep& step, const Tensor& tensor) {
    Saved& saved = saved_.emplace_back(SavedValue(tensor, true), std::nullopt, Edge());
    if (!tensor.defined()) return;
    const auto output = std::ranges::find_if(step.outputs, [&](const Tensor& each) { return each.is_same(tensor); });
    const bool is_made_here = !holds(step.inputs, tensor) || holds(step.written, tensor);
    if (output != step.outputs.end() && is_made_here && takes_gradient(step, tensor)) {
      saved.output = output - step.outputs.begin();
    } else {
      saved.edge = edge_of(tensor);
    }
  }

  Tensor restore(const Saved& saved) {
    const Value& value = saved.value.get();
    if (value.is_none()) return {};
    Tensor tensor = value.to_tensor().detach();
    const Edge edge = saved.output ? Edge{Ref<Node>::share(*this), *saved.output} : saved.edge;
    if (edge) ensure_history(tensor).edge = edge;
    return tensor;
  }

  std::string name_;
  std::function<std::vector<Tensor>(const StepBackward&)> backward_;
  std::vector<Saved> saved_;
};

}  // namespace
}  // namespace autograd

std::vector<Tensor> record_step(const CustomStep& step) {
  std::vector<autograd::Edge> edges;
  edges.reserve(step.inputs.size());
  for (const Tensor& input : step.inputs)
    edges.push_back(input.defined() ? autograd::edge_of(input) : autograd::Edge());
  Ref<autograd::Node> node;
  if (is_grad_enabled() && std::ranges::any_of(edges, &autograd::Edge::operator bool)) {
    for (const Tensor& target : step.written) {
      MODELRUN_CHECK(autograd::holds(step.outputs, target), "{} must return each tensor that it writes", step.name);
      autograd::check_recordable_write(target);
    }
    node = make_ref<autograd::StepNode>(step, std::move(edges));
  }
  std::vector<Tensor> results = step.outputs;
  for (size_t index = 0; index < results.size(); ++index) {
    Tensor& result = results[index];
    if (!result.defined()) continue;
    const bool is_written = autograd::holds(step.written, result);
    // An output may be an input, or another output, and each needs a history of its own.
    if (!is_written && (node || result.requires_grad())) result = result.detach();
    if (!node || !autograd::takes_gradient(step, step.outputs[index])) continue;
    if (is_written) {
      autograd::attach_write(result, {node, index});
    } else {
      autograd::ensure_history(result).edge = {node, index};
    }
  }
  return results;
}

}  // namespace modelrun
