#pragma once

#include <modelrun/grad_mode.h>
#include <modelrun/operator.h>

#include <functional>

namespace modelrun {

/// The backward of a custom operator, for OperatorOptions::gradient.
///
/// `backward` takes one gradient for each Tensor or Tensor[] result, and then the values named in `saved`: any of the
/// forward's arguments, and its results as "result" or "result0", "result1" and so on. It returns one gradient for
/// each Tensor, Tensor? or Tensor[] argument, in the schema's order, as a std::tuple if there are several.
/// An undefined Tensor stands for zeros.
///
///     register_op("custom::scale(Tensor x, float by) -> Tensor", [](const Tensor& x, double by) { return x * by; },
///                 {.gradient = Gradient({"by"}, [](const Tensor& grad, double by) { return grad * by; })});
class Gradient {
 public:
  Gradient(std::initializer_list<std::string> saved, const Kernel& backward) : saved_(saved), backward_(backward) {}
  /// For a kernel that runs with recording on: the operators that it calls, and its record_step()s, are its gradient.
  static Gradient composite() { return Gradient(); }

  bool is_composite() const { return is_composite_; }
  const std::vector<std::string>& saved() const { return saved_; }
  const Kernel& backward() const { return backward_; }

 private:
  Gradient() : is_composite_(true) {}

  std::vector<std::string> saved_;
  Kernel backward_;
  bool is_composite_ = false;
};

/// What the backward of a CustomStep works with. Valid until that returns.
class StepBackward {
 public:
  virtual size_t output_count() const = 0;
  virtual bool has_grad(size_t output) const = 0;
  /// Zeros if none arrived.
  virtual Tensor grad(size_t output) const = 0;
  /// For each input, whether its gradient is needed.
  virtual const std::vector<bool>& wanted() const = 0;
  /// Throws if one has been overwritten, or freed by an earlier backward.
  virtual std::vector<Tensor> saved() const = 0;

 protected:
  ~StepBackward() = default;
};

/// A computation that has just run without recording, and how to go back through it.
struct CustomStep {
  /// For messages.
  std::string name;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> saved = {};
  /// The inputs that were changed in place. Each must be an output too.
  std::vector<Tensor> written = {};
  /// The outputs that take no gradient.
  std::vector<Tensor> constant = {};
  /// Returns one gradient for each input. An undefined one stands for zeros.
  std::function<std::vector<Tensor>(const StepBackward&)> backward;
};

/// Returns the outputs, whose gradients now pass through the step if any input requires one.
MODELRUN_API std::vector<Tensor> record_step(const CustomStep& step);

/// Whether the tensor was not computed from one that requires a gradient.
MODELRUN_API bool is_leaf(const Tensor& tensor);
/// Replaces Tensor::grad() of a leaf that requires a gradient. An undefined tensor clears it.
MODELRUN_API void set_grad(const Tensor& leaf, const Tensor& gradient);

struct GradOptions {
  /// One for each output. Missing or undefined ones are 1, for outputs of one element.
  std::vector<Tensor> seeds = {};
  bool retain_graph = false;
  /// Whether the gradients can be differentiated in their turn. Implies `retain_graph`.
  bool create_graph = false;
  /// Whether an input that the outputs do not depend on gets an undefined gradient, rather than an error.
  bool allow_unused = false;
};

/// As torch.autograd.grad: the gradient of the outputs' sum for each input, leaving Tensor::grad() alone.
MODELRUN_API std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                                      const GradOptions& options = {});

/// As torch.autograd.backward: adds to Tensor::grad() of every leaf that the outputs depend on.
MODELRUN_API void backward(const std::vector<Tensor>& outputs, const GradOptions& options = {});
/// The same for the given leaves alone.
MODELRUN_API void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& leaves, GradOptions options);

}  // namespace modelrun
