#pragma once

#include <modelrun/autograd.h>
#include <modelrun/libtorch/containers.h>

#include <mutex>

namespace modelrun::libtorch {

/// Whether custom operators on this thread skip their Autograd kernels.
MODELRUN_API bool& skips_autograd_kernels();
MODELRUN_API bool& is_in_inference_mode();

/// Sets a flag while it lives.
class FlagGuard {
 public:
  FlagGuard(bool& flag, bool value) : flag_(flag), previous_(std::exchange(flag, value)) {}
  FlagGuard(const FlagGuard&) = delete;
  FlagGuard& operator=(const FlagGuard&) = delete;
  ~FlagGuard() { flag_ = previous_; }

 private:
  bool& flag_;
  bool previous_;
};

/// While it lives and `is_below` holds, nothing is recorded and custom operators go straight to their device kernels.
class BelowAutograd {
 public:
  explicit BelowAutograd(bool is_below) : grad_mode_(!is_below), skips_(skips_autograd_kernels(), is_below) {}

 private:
  GradModeGuard grad_mode_;
  FlagGuard skips_;
};

}  // namespace modelrun::libtorch

namespace c10 {

struct GradMode {
  static bool is_enabled() { return modelrun::is_grad_enabled(); }
  static void set_enabled(bool enabled) { modelrun::set_grad_enabled(enabled); }
};

struct AutoGradMode : modelrun::GradModeGuard {
  AutoGradMode(bool enabled) : GradModeGuard(enabled) {}
};

using modelrun::NoGradGuard;

class InferenceMode {
 public:
  InferenceMode(bool enabled = true) : below_(enabled), flag_(modelrun::libtorch::is_in_inference_mode(), enabled) {}
  static bool is_enabled() { return modelrun::libtorch::is_in_inference_mode(); }

 private:
  modelrun::libtorch::BelowAutograd below_;
  modelrun::libtorch::FlagGuard flag_;
};

}  // namespace c10

namespace at {

struct AutoDispatchBelowAutograd : modelrun::libtorch::BelowAutograd {
  AutoDispatchBelowAutograd() : BelowAutograd(true) {}
};

using AutoDispatchBelowADInplaceOrView = AutoDispatchBelowAutograd;

struct AutoNonVariableTypeMode : AutoDispatchBelowAutograd {
  AutoNonVariableTypeMode(bool enabled = true) { TORCH_CHECK(enabled, "AutoNonVariableTypeMode cannot be disabled"); }
};

}  // namespace at

namespace torch::autograd {

using c10::AutoGradMode;
using c10::GradMode;
using Variable = Tensor;
using variable_list = std::vector<Tensor>;
using tensor_list = std::vector<Tensor>;

MODELRUN_API void backward(const variable_list& outputs, const variable_list& seeds = {},
                           std::optional<bool> retain_graph = {}, bool create_graph = false,
                           const variable_list& inputs = {});
MODELRUN_API variable_list grad(const variable_list& outputs, const variable_list& inputs,
                                const variable_list& seeds = {}, std::optional<bool> retain_graph = {},
                                bool create_graph = false, bool allow_unused = false);

template <class Derived>
struct Function;

/// What one application of a Function keeps between its forward and its backward.
struct MODELRUN_API AutogradContext {
  std::unordered_map<std::string, IValue> saved_data;

  void save_for_backward(variable_list tensors) { saved_ = std::move(tensors); }
  /// In the backward. Throws if one has been overwritten or freed since.
  variable_list get_saved_variables() const;
  void mark_dirty(const variable_list& inputs) { dirty_ = inputs; }
  void mark_non_differentiable(const variable_list& outputs) { constant_ = outputs; }
  /// Unless this is turned off, the backward gets zeros where no gradient arrived.
  void set_materialize_grads(bool on) { materializes_ = on; }
  /// `index` counts the tensors among the arguments.
  bool needs_input_grad(size_t index) const { return wanted_.at(index); }

 private:
  template <class Derived>
  friend struct Function;
  using Backward = variable_list (*)(AutogradContext*, variable_list);

  void add_input(const Tensor& tensor);
  void add_input(const std::optional<Tensor>& tensor);
  template <class T>
  void add_input(const T& other) {
    if constexpr (std::is_same_v<T, TensorList>) {
      for (const Tensor& tensor : other) add_input(tensor);
    } else {
      is_tensor_.push_back(false);
    }
  }
  /// Returns the outputs, as results of a step whose backward is given.
  static variable_list record(const std::shared_ptr<AutogradContext>& context, const std::type_info& function,
                              const variable_list& outputs, Backward backward);

  std::vector<bool> is_tensor_;
  std::vector<bool> wanted_;
  variable_list inputs_;
  variable_list saved_;
  variable_list dirty_;
  variable_list constant_;
  /// Set while the backward runs, which it does on one thread at a time.
  const modelrun::StepBackward* step_ = nullptr;
  std::recursive_mutex backward_mutex_;
  bool materializes_ = true;
};

/// Derived has `static forward(AutogradContext*, ...)`, which returns a tensor or a variable_list, and
/// `static variable_list backward(AutogradContext*, variable_list)`, which returns one gradient for each argument.
template <class Derived>
struct Function {
  template <class... Args>
  static auto apply(Args&&... arguments) {
    const auto context = std::make_shared<AutogradContext>();
    (context->add_input(std::as_const(arguments)), ...);
    const auto outputs = [&] {
      const NoGradGuard no_grad;
      return Derived::forward(context.get(), std::forward<Args>(arguments)...);
    }();
    const auto backward = [](AutogradContext* kept, variable_list gradients) -> variable_list {
      return Derived::backward(kept, gradients);
    };
    if constexpr (std::is_same_v<decltype(outputs), const Tensor>) {
      return AutogradContext::record(context, typeid(Derived), {outputs}, backward)[0];
    } else {
      return AutogradContext::record(context, typeid(Derived), outputs, backward);
    }
  }
};

}  // namespace torch::autograd
