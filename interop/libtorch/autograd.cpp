#include <cxxabi.h>
#include <modelrun/autograd.h>
#include <modelrun/libtorch/autograd.h>

namespace modelrun::libtorch {

bool& skips_autograd_kernels() {
  static constinit thread_local bool flag = false;
  return flag;
}

bool& is_in_inference_mode() {
  static constinit thread_local bool flag = false;
  return flag;
}

}  // namespace modelrun::libtorch

using modelrun::libtorch::translated;

namespace torch::autograd {
namespace {

std::vector<modelrun::Tensor> native(const variable_list& tensors) {
  std::vector<modelrun::Tensor> natives;
  natives.reserve(tensors.size());
  for (const Tensor& tensor : tensors) natives.push_back(tensor.native());
  return natives;
}

variable_list wrapped(const std::vector<modelrun::Tensor>& natives) {
  return variable_list(natives.begin(), natives.end());
}

std::string name_of(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> name(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                         &std::free);
  return name ? name.get() : type.name();
}

/// A backward returns a gradient for every argument, and modelrun wants those of the tensors.
variable_list of_tensors(const variable_list& gradients, const std::vector<bool>& is_tensor) {
  TORCH_CHECK(gradients.size() >= is_tensor.size(), "the function returned an incorrect number of gradients (expected ",
              is_tensor.size(), ", got ", gradients.size(), ")");
  variable_list kept;
  for (size_t index = 0; index < gradients.size(); ++index) {
    if (index < is_tensor.size() && is_tensor[index]) {
      kept.push_back(gradients[index]);
    } else {
      TORCH_CHECK(!gradients[index].defined(), "the function returned a gradient that is defined at position ",
                  index + 1, ", but the corresponding forward input was not a Variable");
    }
  }
  return kept;
}

}  // namespace

void backward(const variable_list& outputs, const variable_list& seeds, std::optional<bool> retain_graph,
              bool create_graph, const variable_list& inputs) {
  translated([&] {
    const modelrun::GradOptions options{
        .seeds = native(seeds), .retain_graph = retain_graph.value_or(false), .create_graph = create_graph};
    inputs.empty() ? modelrun::backward(native(outputs), options)
                   : modelrun::backward(native(outputs), native(inputs), options);
  });
}

variable_list grad(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                   std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  return translated([&] {
    return wrapped(modelrun::grad(native(outputs), native(inputs),
                                  {.seeds = native(seeds),
                                   .retain_graph = retain_graph.value_or(false),
                                   .create_graph = create_graph,
                                   .allow_unused = allow_unused}));
  });
}

void AutogradContext::add_input(const Tensor& tensor) {
  is_tensor_.push_back(true);
  wanted_.push_back(tensor.requires_grad());
  inputs_.push_back(tensor);
}

void AutogradContext::add_input(const std::optional<Tensor>& tensor) {
  tensor && tensor->defined() ? add_input(*tensor) : add_input(std::nullopt);
}

variable_list AutogradContext::get_saved_variables() const {
  return step_ == nullptr ? saved_ : translated([&] { return wrapped(step_->saved()); });
}

variable_list AutogradContext::record(const std::shared_ptr<AutogradContext>& context, const std::type_info& function,
                                      const variable_list& outputs, Backward backward) {
  const auto run_backward = [context, backward](const modelrun::StepBackward& step) {
    const std::scoped_lock lock(context->backward_mutex_);
    variable_list gradients;
    for (size_t index = 0; index < step.output_count(); ++index)
      gradients.emplace_back(context->materializes_ || step.has_grad(index) ? step.grad(index) : modelrun::Tensor());
    context->wanted_ = step.wanted();
    context->step_ = &step;
    const auto forget = [](AutogradContext* done) { done->step_ = nullptr; };
    const std::unique_ptr<AutogradContext, decltype(forget)> scope(context.get());
    return native(of_tensors(backward(context.get(), std::move(gradients)), context->is_tensor_));
  };
  // The step keeps the context, so the context must keep no tensor that leads to the step.
  const auto take = [](variable_list& tensors) { return native(std::exchange(tensors, {})); };
  return translated([&] {
    return wrapped(modelrun::record_step({.name = name_of(function),
                                          .inputs = take(context->inputs_),
                                          .outputs = native(outputs),
                                          .saved = take(context->saved_),
                                          .written = take(context->dirty_),
                                          .constant = take(context->constant_),
                                          .backward = run_backward}));
  });
}

}  // namespace torch::autograd
