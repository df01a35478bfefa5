#pragma once

#include <modelrun/grad_mode.h>
#include <modelrun/operator.h>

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

  const std::vector<std::string>& saved() const { return saved_; }
  const Kernel& backward() const { return backward_; }

 private:
  std::vector<std::string> saved_;
  Kernel backward_;
};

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

}  // namespace modelrun
