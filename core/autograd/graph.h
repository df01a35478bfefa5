#pragma once

#include <modelrun/tensor.h>

#include <mutex>

/// The record of a computation, along which gradients flow back.
namespace modelrun::autograd {

class Node;

/// Where a tensor's gradient goes: to one output of the node that made it. Null for a tensor that needs none.
struct Edge {
  Ref<Node> node;
  size_t output = 0;

  explicit operator bool() const { return static_cast<bool>(node); }
};

/// The gradient of a node's output must look like this.
struct OutputForm {
  explicit OutputForm(const Tensor& tensor) : sizes(tensor.sizes()), dtype(tensor.dtype()), device(tensor.device()) {}

  Shape sizes;
  DType dtype;
  Device device;
};

/// One recorded step. Its edges lead only to older nodes, and it holds no tensor that has a history, so there are
/// no cycles. Different threads may go back through different graphs, which may share their leaves.
class Node : public RefCounted {
 public:
  Node();

  /// From the gradients of the outputs, of which at least one is defined, to one for each of `inputs`. Those that
  /// are not `wanted` may be undefined. A gradient may still be broadcast, and of another float dtype.
  virtual std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) = 0;
  /// Frees the tensors that apply() needs.
  virtual void release_saved() {}
  /// For messages.
  virtual std::string name() const = 0;

  const uint64_t age;
  std::vector<Edge> inputs;
  std::vector<OutputForm> outputs;
  /// Such a node stands for a graph that was not built, and so may lead anywhere.
  bool is_second_derivative = false;
};

/// Where the gradients of a tensor that the user marked with requires_grad end up.
class Leaf final : public Node {
 public:
  explicit Leaf(const Tensor& tensor) { outputs.emplace_back(tensor); }

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override;
  std::string name() const override { return "a leaf"; }
  Tensor total();
  void zero();
  /// Makes total() refuse to be differentiated, rather than pass for a constant, until zero().
  void expect_second_derivative();

 private:
  std::mutex mutex_;
  Tensor total_;
  bool expects_second_derivative_ = false;
};

/// A step that cannot be gone back through. It is an error only if a gradient has to pass it.
class Refusal final : public Node {
 public:
  explicit Refusal(std::string reason) : reason_(std::move(reason)) {}

  std::vector<Tensor> apply(std::vector<Tensor> gradients, const std::vector<bool>& wanted) override;
  std::string name() const override { return "a step with no gradient"; }

 private:
  std::string reason_;
};

/// What TensorState::autograd points to.
struct History final : RefCounted {
  History();
  ~History() override;

  static inline constinit std::atomic<int64_t> live_count{0};

  Edge edge;
  /// For a view: the tensor whose memory it is. An in-place write to either changes the history of both.
  Tensor base;
  /// A base counts the writes to it. A view holds the count at which its edge was made.
  uint64_t writes = 0;
  /// Whether some view of this one sends its gradient straight to the base.
  bool is_bypassed = false;
};

/// Null if the tensor has none.
inline History* history_of(const Tensor& tensor) { return static_cast<History*>(tensor.state().autograd.get()); }
/// Gives the tensor an empty history if it has none.
History& ensure_history(const Tensor& tensor);
/// A gradient under create_graph: it requires a gradient, as in PyTorch, but asking for that one is an error.
Tensor refusing_second_derivative(const Tensor& gradient);
/// Null unless the tensor is a leaf that requires a gradient.
Leaf* leaf_of(const Tensor& tensor);

}  // namespace modelrun::autograd
